package streaming

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/reader"
)

// ForceBatches makes a subject's stream count as slow, whatever disk the test has.
func (s *Streams) ForceBatches(subject string) { s.store.AssumeSlow(subject) }

func FuzzEnvelopeTakesOneValue(f *testing.F) {
	for _, body := range []string{`1,"a":2`, `{"a":"},\\"}`, `"\",":1`, `{},"a":{}`, `1}`, `[1,[2]] `, ``, `tru`} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		fieldKey(data, "a")
		require.Equal(t, json.Valid(data), staysInPlace(data) && json.Valid(appendEnvelope(nil, &reader.Attempt{Original: &format.Original{Data: data}})))
	})
}
