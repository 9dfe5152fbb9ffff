package latency

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestQuantilesAreCloseAndForgetThePast(t *testing.T) {
	for _, unit := range []time.Duration{time.Microsecond, time.Millisecond, time.Second} {
		var r Recent
		for i := range time.Duration(100) {
			r.Add((i+1)*unit, i*period/100+period/2)
		}
		assert.InEpsilon(t, float64(50*unit), float64(r.Quantile(0.5, period)), 0.07)
		assert.InEpsilon(t, float64(99*unit), float64(r.Quantile(0.99, period)), 0.07)
		assert.Zero(t, r.Quantile(0.5, 3*period))
	}
}
