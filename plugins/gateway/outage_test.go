package gateway_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/schema"
)

func TestAnOutageOfNATSIsUnavailable(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	s.Host(t, "tax", append([]setup{schema.Publish}, actions...)...)
	c := clientOf(t, s.Host(t, "gateway", exposing(listed)))
	require.Equal(t, rate, c.do("POST /rate", "").body)
	require.Equal(t, http.StatusOK, c.do("POST /stock/us", "").status)
	s.Stop()
	require.Eventually(t, func() bool { return !c.host.Conn().IsConnected() }, patience, tick)
	for _, path := range []string{"/rate", "/stock/eu"} { // the second's topic has not been looked up
		assert.Equal(t, http.StatusServiceUnavailable, c.do("POST "+path, "").status, path)
	}
	s.Restart()
	require.Eventually(t, func() bool {
		return c.do("POST /rate?level=2", "").body == rate+",level:2" && c.do("POST /stock/eu", "").status == http.StatusOK
	}, patience, 10*tick)
}
