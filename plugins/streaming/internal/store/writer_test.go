package store

import (
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPolicyBatchesOnlyWhereItPays(t *testing.T) {
	// paced answers each crowd in one burst, after the time that it gives for each write.
	paced := func(size int, paces ...time.Duration) *batchPolicy {
		l := &batchPolicy{}
		for _, pace := range paces {
			for range size {
				l.markSent()
			}
			for now := l.mark.Add(time.Duration(size) * pace); l.unanswered > 0; l.unanswered-- {
				l.measure(now)
			}
		}
		return l
	}
	const fast, syncing = 10 * time.Microsecond, time.Millisecond
	assert.Zero(t, paced(64, fast, syncing, fast, syncing).slow)
	assert.Zero(t, paced(2, slices.Repeat([]time.Duration{syncing}, 200)...).slow)
	l := paced(500, syncing, syncing)
	for range maxMisses {
		assert.NotZero(t, l.slow)
		l.judge(10, 20*time.Millisecond, true)
	}
	assert.Zero(t, l.slow)
}

func FuzzReadAnswer(f *testing.F) {
	f.Add([]byte(`{"stream":"a","seq":1}`))
	f.Add([]byte(`{"error":{"code":503,"err_code":10077}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		a := readAnswer(&nats.Msg{Data: data})
		require.NotEqual(t, a.err == nil, a.ack.Stream == "")
	})
}
