package format

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

func FuzzStoredHeaders(f *testing.F) {
	f.Add("a=1&Authorization=x", "7")
	f.Add("%zz&%61uthorization=x;b", "-1")
	f.Fuzz(func(t *testing.T, meta, value string) {
		header := nats.Header{HeaderMeta: {meta}, headerAttempts: {value}, headerTime: {value}}
		l := ReadLetter(&jetstream.RawStreamMsg{Subject: value, Header: header})
		require.GreaterOrEqual(t, l.Attempts, 0)
		kept, _ := DecodeMeta(l.Header.Get(HeaderMeta))
		for key := range kept {
			require.False(t, isCredential(key))
		}
	})
}
