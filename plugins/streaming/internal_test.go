package streaming

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ForceBatches makes a subject's stream count as slow, whatever disk the test has.
func (s *Streams) ForceBatches(subject string) {
	l := &s.catalog.get(subject).lane
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	l.pace, l.slow = time.Second, verdict{time.Hour, time.Now().Add(time.Hour)}
}

func TestLaneBatchesOnlyWhereItPays(t *testing.T) {
	// paced answers each crowd in one burst, after the time that it gives for each write.
	paced := func(size int, paces ...time.Duration) *lane {
		l := &lane{}
		for _, pace := range paces {
			for range size {
				l.takeOff()
			}
			for now := l.mark.Add(time.Duration(size) * pace); l.flying > 0; l.flying-- {
				l.measure(now)
			}
		}
		return l
	}
	const fast, syncing = 10 * time.Microsecond, time.Millisecond
	assert.Zero(t, paced(64, fast, syncing, fast, syncing).slow)
	assert.Zero(t, paced(2, slices.Repeat([]time.Duration{syncing}, 200)...).slow)
	l := paced(500, syncing, syncing)
	for range maxStrikes {
		assert.NotZero(t, l.slow)
		l.judge(10, 20*time.Millisecond, true)
	}
	assert.Zero(t, l.slow)
}

func TestDelayDoublesUpToItsLimit(t *testing.T) {
	o := Subscription{Backoff: time.Second, MaxBackoff: 5 * time.Second}
	for failures, want := range map[int]time.Duration{1: 1, 2: 2, 3: 4, 4: 5, 1 << 30: 5} {
		assert.Equal(t, want*time.Second, o.delay(failures))
	}
}

func FuzzStoredHeaders(f *testing.F) {
	f.Add("a=1&Authorization=x", "7")
	f.Add("%zz&%61uthorization=x;b", "-1")
	f.Fuzz(func(t *testing.T, meta, value string) {
		header := nats.Header{headerMeta: {meta}, headerAttempts: {value}, headerTime: {value}}
		l := readLetter(&jetstream.RawStreamMsg{Subject: value, Header: header})
		require.GreaterOrEqual(t, l.Attempts, 0)
		kept, _ := decodeMeta(l.Header.Get(headerMeta))
		for key := range kept {
			require.False(t, isCredential(key))
		}
	})
}

func FuzzReadAnswer(f *testing.F) {
	f.Add([]byte(`{"stream":"a","seq":1}`))
	f.Add([]byte(`{"error":{"code":503,"err_code":10077}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		a := readAnswer(&nats.Msg{Data: data})
		require.NotEqual(t, a.err == nil, a.ack.Stream == "")
		fieldKey(data, "stream")
	})
}

func FuzzEnvelopeTakesOneValue(f *testing.F) {
	for _, body := range []string{`1,"a":2`, `{"a":"},\\"}`, `"\",":1`, `{},"a":{}`, `1}`, `[1,[2]] `, ``, `tru`} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		require.Equal(t, json.Valid(data), staysInPlace(data) && json.Valid((&Delivery{data: data}).envelope()))
	})
}
