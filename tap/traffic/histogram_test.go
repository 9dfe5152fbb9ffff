package traffic

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestADurationComesBackWithinASixteenth(t *testing.T) {
	for d := time.Duration(1); d < math.MaxInt64/2; d += d/7 + 1 {
		h := Histogram{}
		h.Observe(d)
		assert.InEpsilon(t, int64(d), int64(h.Quantile(0.5)), 1.0/16)
	}
}

func TestQuantilesOfAddedEdges(t *testing.T) {
	var sum Edge
	assert.Zero(t, sum.Latency.Quantile(0.99))
	for i := range 100 {
		one := Edge{Calls: 1, Errors: int64(i % 2), Latency: Histogram{}}
		one.Latency.Observe(time.Duration(i+1) * time.Millisecond)
		sum.Add(one)
	}
	assert.Equal(t, []int64{100, 50}, []int64{sum.Calls, sum.Errors})
	assert.InEpsilon(t, 0.050, sum.Latency.Quantile(0.5).Seconds(), 1.0/16)
	assert.InEpsilon(t, 0.099, sum.Latency.Quantile(0.99).Seconds(), 1.0/16)
}
