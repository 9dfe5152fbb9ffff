package stream

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzHeaders(f *testing.F) {
	for _, seed := range []string{"_INBOX.a.b 4194304 1s", "json 10s true false", "bytes 0s false true", "a..b 1 -1s", "4096 0", "  "} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if o, err := parseOrder(text); err == nil {
			require.NotContains(t, o.inbox, "\n")
			again, err := parseOrder(o.header())
			require.NoError(t, err)
			require.Equal(t, o, again)
		}
		if u, ok := parseUsage(text); ok {
			again, _ := parseUsage(u.header())
			require.Equal(t, u, again)
			require.GreaterOrEqual(t, u.used+u.want, int64(0))
		}
		if o, ok := parseOpening(text); ok {
			again, ok := parseOpening(o.header())
			require.True(t, ok)
			require.Equal(t, o, again)
		}
	})
}
