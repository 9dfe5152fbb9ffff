//go:debug x509usefallbackroots=1

package auth_test

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/auth"
)

// trustTestServers makes httptest's certificate the only root, so that the plugin's own client is tested.
func trustTestServers() {
	s := httptest.NewTLSServer(nil)
	defer s.Close()
	roots := x509.NewCertPool()
	roots.AddCert(s.Certificate())
	x509.SetFallbackRoots(roots)
}

// redirecting returns the settings for an HTTPS server that sends its clients to url.
func redirecting(t *testing.T, url string) auth.Config {
	s := httptest.NewTLSServer(http.RedirectHandler(url, http.StatusFound))
	t.Cleanup(s.Close)
	return (&issuer{Server: s}).config(0)
}

func TestKeysComeOverHTTPS(t *testing.T) {
	t.Parallel()
	for _, http2 := range []bool{false, true} {
		i := startIssuer(t, func(s *httptest.Server) {
			s.EnableHTTP2 = http2
			s.StartTLS()
		})
		for _, cfg := range []auth.Config{i.config(0), redirecting(t, i.URL)} {
			first := i.rotate(t)
			h := patchbaytest.Host(t, guarded(cfg), who("topic:t"))
			require.NoError(t, h.Act(auth.WithToken(t.Context(), first), "topic:t", nil, nil))
			require.NoError(t, h.Act(auth.WithToken(t.Context(), i.rotate(t)), "topic:t", nil, nil))
			require.ErrorIs(t, h.Act(auth.WithToken(t.Context(), first), "topic:t", nil, nil), auth.ErrUnauthenticated)
		}
	}
}

func TestKeysComeOnlyFromAVerifiedServer(t *testing.T) {
	t.Parallel()
	key := newKey()
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	plain, unknown := newIssuer(t), startIssuer(t, func(s *httptest.Server) {
		s.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: key}}}
		s.Config.ErrorLog = log.New(io.Discard, "", 0)
		s.StartTLS()
	})
	plain.rotate(t)
	unknown.rotate(t)
	for _, test := range []struct {
		cfg  auth.Config
		want string
	}{
		{unknown.config(0), "unknown authority"},
		{redirecting(t, unknown.URL), "unknown authority"},
		{redirecting(t, plain.URL), "leaves https"},
		{redirecting(t, "/again"), "too many redirects"},
	} {
		h, err := core.New(core.Config{})
		require.NoError(t, errors.Join(err, guarded(test.cfg)(h)))
		err = h.Start(t.Context())
		require.ErrorContains(t, err, test.want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	assert.Zero(t, plain.fetches.Load()+unknown.fetches.Load())
}
