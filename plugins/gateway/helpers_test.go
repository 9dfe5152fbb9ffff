package gateway_test

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/schema"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const patience, tick = 20 * time.Second, 5 * time.Millisecond

var discard = slog.New(slog.DiscardHandler)

type (
	setup  = patchbaytest.Setup
	routes = []gateway.Route
)

func exposing(cfg gateway.Config) setup {
	return func(h *core.Host) error {
		if cfg.Address == "" {
			cfg.Address = "127.0.0.1:0"
		}
		_, err := gateway.New(h, cfg)
		return err
	}
}

func streaming(h *core.Host) error {
	_, err := requestmany.New(h, requestmany.Config{})
	return err
}

func adds(pattern string, handle core.Handler, opts ...core.RouteOption) setup {
	return func(h *core.Host) error {
		_, err := h.Add(pattern, handle, opts...)
		return err
	}
}

// named answers with its own pattern.
func named(pattern string, opts ...core.RouteOption) setup {
	return adds(pattern, func(context.Context, *core.Request) (any, error) { return core.Raw(pattern), nil }, opts...)
}

// taxed is the input type of the action rate.
var taxed = core.Attach(driver.Types{In: reflect.TypeFor[struct {
	Country string `json:"country"`
	Level   int    `json:"level"`
	Live    string `json:"live"`
}]()})

func echo(_ context.Context, req *core.Request) (any, error) { return core.Raw(req.Body), nil }

func echoes[T any](pattern string) setup {
	return func(h *core.Host) error {
		_, err := core.Define[T, T](pattern).Add(h, func(_ context.Context, in T) (T, error) { return in, nil })
		return err
	}
}

type client struct {
	*testing.T
	*gateway.Gateway
	host *core.Host
	http *http.Client
	base string
}

func clientOf(t *testing.T, h *core.Host) client {
	g, _ := gateway.From(h)
	c := client{t, g, h, &http.Client{Transport: &http.Transport{}}, "http://" + g.Addr()}
	t.Cleanup(c.http.CloseIdleConnections)
	return c
}

// bothWays runs a test with the actions in the gateway's host, and in another.
func bothWays(t *testing.T, cfg gateway.Config, actions []setup, test func(client)) {
	t.Parallel()
	actions = append([]setup{streaming}, actions...)
	t.Run("monolith", func(t *testing.T) {
		t.Parallel()
		test(clientOf(t, patchbaytest.Host(t, append(actions[:len(actions):len(actions)], exposing(cfg))...)))
	})
	t.Run("remote", func(t *testing.T) {
		t.Parallel()
		s := patchbaytest.NewServer(t)
		s.Host(t, "service", append([]setup{schema.Publish}, actions...)...)
		test(clientOf(t, s.Host(t, "gateway", exposing(cfg))))
	})
}

// open sends a request such as "GET /a", with headers as name and value in turn.
func (c client) open(ctx context.Context, request, body string, headers ...string) (*http.Response, error) {
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	return c.http.Do(req)
}

type reply struct {
	status int
	body   string
	header http.Header
}

func (c client) do(request, body string, headers ...string) reply {
	c.Helper()
	resp, err := c.open(c.Context(), request, body, headers...)
	require.NoError(c, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	require.NoError(c, err)
	return reply{resp.StatusCode, string(data), resp.Header}
}
