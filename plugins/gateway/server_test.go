package gateway_test

import (
	"bufio"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/gateway"
)

var rateRoute = routes{{Path: "/rate", Pattern: rate}}

func (c client) dial() net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(c.base, "http://"))
	require.NoError(c, err)
	c.Cleanup(func() { conn.Close() })
	return conn
}

// raw sends the rest of a request's head, and returns the status.
func (c client) raw(conn net.Conn, rest string) int {
	_, err := fmt.Fprint(conn, "POST /rate HTTP/1.1\r\nHost: localhost\r\n", rest)
	require.NoError(c, err)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(c, err)
	defer resp.Body.Close()
	return resp.StatusCode
}

func TestLimits(t *testing.T) {
	t.Parallel()
	cfg := gateway.Config{Routes: rateRoute, MaxBody: 2000, IOTimeout: time.Second}
	c := clientOf(t, patchbaytest.Start(t, core.Config{MaxPayload: 1500}, named(rate), exposing(cfg)))
	for rest, want := range map[string]int{
		"Content-Length: 1000000000\r\n\r\n":                                              413,
		"Transfer-Encoding: chunked\r\n\r\n800\r\n" + strings.Repeat(" ", 0x800) + "\r\n": 413,
		"Content-Length: 10\r\n\r\n{":                                                     408,
		"Content-Length: 2\r\nContent-Type: text/plain\r\n\r\n{}":                         415,
		"Content-Length: 2\r\nContent-Encoding: gzip\r\n\r\n{}":                           415,
		"Content-Length: 2\r\nContent-Type: Application/JSON; charset=utf-8\r\n\r\n{}":    200,
		"X-Pad: " + strings.Repeat("x", 40<<10) + "\r\n\r\n":                              431,
	} {
		assert.Equal(t, want, c.raw(c.dial(), rest), "%.60q", rest)
	}
	assert.Equal(t, http.StatusRequestEntityTooLarge, c.do("POST /rate", `{"a":"`+strings.Repeat("x", 1800)+`"}`).status, "above max_payload")
}

func TestAMountedHandlerKeepsItsLimits(t *testing.T) {
	t.Parallel()
	const limit = time.Second
	slow := adds(rate, func(ctx context.Context, _ *core.Request) (any, error) {
		time.Sleep(limit + limit/4) // the call may take longer than the client may
		return 19, ctx.Err()
	})
	c := clientOf(t, patchbaytest.Host(t, slow, exposing(gateway.Config{Address: gateway.Off, Routes: rateRoute, IOTimeout: limit})))
	assert.Empty(t, c.Addr())
	theirs := httptest.NewServer(c.Handler())
	defer theirs.Close()
	c.base = theirs.URL
	assert.Equal(t, http.StatusRequestTimeout, c.raw(c.dial(), "Content-Length: 10\r\n\r\n{"))
	assert.Equal(t, http.StatusOK, c.raw(c.dial(), "Content-Length: 2\r\n\r\n{}"))
}

func TestTheDefaultAddressIsLoopback(t *testing.T) {
	t.Parallel()
	var asked string
	patchbaytest.Start(t, core.Config{Listen: func(network, address string) (net.Listener, error) {
		asked = address
		return net.Listen(network, "127.0.0.1:0")
	}}, func(h *core.Host) error {
		_, err := gateway.New(h, gateway.Config{})
		return err
	})
	assert.Equal(t, "127.0.0.1:8080", asked)
}

func TestStopFinishesAcceptedRequests(t *testing.T) {
	t.Parallel()
	entered, release := make(chan struct{}), make(chan struct{})
	c := clientOf(t, patchbaytest.Host(t, exposing(gateway.Config{Routes: rateRoute}), adds(rate, func(context.Context, *core.Request) (any, error) {
		close(entered)
		<-release
		return 19, nil
	})))
	got, stopped := make(chan reply), make(chan error)
	go func() { got <- c.do("POST /rate", "") }()
	<-entered
	go func() { stopped <- c.host.Stop(t.Context()) }()
	require.Eventually(t, func() bool { return c.host.Health(t.Context())[0].Err != nil }, patience, tick)
	close(release)
	assert.Equal(t, "19", (<-got).body)
	require.NoError(t, <-stopped)
}

func TestHTTPS(t *testing.T) {
	t.Parallel()
	lender := httptest.NewUnstartedServer(nil)
	lender.EnableHTTP2 = true
	lender.StartTLS()
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	write := func(kind string, der []byte) core.Path {
		path := filepath.Join(t.TempDir(), "file.pem")
		text := "\ufeff" + strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})), "\n", "\r\n\r\n")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return core.Path(path)
	}
	cfg := gateway.Config{Routes: rateRoute, CertFile: write("CERTIFICATE", lender.Certificate().Raw), KeyFile: write("PRIVATE KEY", key)}
	c := clientOf(t, patchbaytest.Host(t, named(rate), exposing(cfg)))
	c.http, c.base = lender.Client(), "https://"+c.Addr()
	assert.Equal(t, rate, c.do("POST /rate", "{}").body)

	cfg.KeyFile = cfg.CertFile
	h, err := core.New(core.Config{})
	require.NoError(t, err)
	assert.ErrorContains(t, exposing(cfg)(h), string(cfg.KeyFile), "checking the settings finds it")
}

func TestAStoppingGatewayServesForItsStopDelay(t *testing.T) {
	t.Parallel()
	c := clientOf(t, patchbaytest.Host(t, named(rate), exposing(gateway.Config{Routes: rateRoute, StopDelay: time.Hour})))
	ctx, hurry := context.WithCancel(t.Context())
	var stopping sync.WaitGroup
	stopping.Go(func() { _ = c.host.Stop(ctx) })
	require.Eventually(t, func() bool { return c.host.Health(t.Context())[0].Err != nil }, patience, tick)
	for range 20 {
		assert.Equal(t, http.StatusOK, c.raw(c.dial(), "\r\n"))
	}
	hurry()
	stopping.Wait()
}

func TestTheLogNamesTheServiceThatFailed(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	s.Host(t, "ledger", adds("topic:ledger", func(context.Context, *core.Request) (any, error) { return nil, errors.New("disk full") }))
	s.Host(t, "tax", func(h *core.Host) error {
		return adds(rate, func(ctx context.Context, _ *core.Request) (any, error) {
			return nil, h.Act(ctx, "topic:ledger", nil, nil)
		})(h)
	})
	var log record
	c := clientOf(t, patchbaytest.Start(t, core.Config{Conn: s.Connect(t), Logger: log.logger()}, exposing(gateway.Config{Routes: rateRoute})))
	assert.Equal(t, http.StatusInternalServerError, c.do("POST /rate", "").status)
	assert.Condition(t, log.has("failed_service=ledger"))
}
