package console_test

import (
	"bytes"
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/console"
)

const token = "0123456789abcdef"

func counting(pattern string, calls *atomic.Int32, opts ...core.RouteOption) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := h.Add(pattern, func(context.Context, *core.Request) (any, error) { return calls.Add(1), nil }, opts...)
		return err
	}
}

func TestOnlyItsOwnPageGetsIn(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	p := open(t, patchbaytest.NewServer(t), console.Config{Token: token}, counting("topic:count", &calls))
	address, err := url.Parse(string(p))
	require.NoError(t, err)
	origin, call := "http://"+address.Host, `{"pattern":"topic:count"}`

	for _, path := range []string{"/", "/main.js", "/api/system", "/api/call", "/" + token[1:] + "/", "/" + token + "0/api/call", "/x/../" + token + "/api/call"} {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			r := send(t, method, origin+path, call)
			assert.Equal(t, http.StatusUnauthorized, r.status, path)
			assert.NotContains(t, r.body, token)
		}
	}
	for _, header := range [][]string{
		{"Host", "shop.example:" + address.Port()}, {"Host", "localhost.shop.example"},
		{"Origin", "http://shop.example"}, {"Origin", "null"}, {"Origin", "http://127.0.0.1:1"},
	} {
		assert.Equal(t, http.StatusForbidden, send(t, http.MethodPost, string(p)+"api/call", call, header...).status, header)
		assert.Equal(t, http.StatusForbidden, send(t, http.MethodGet, string(p), "", header...).status, header)
	}
	assert.NotEqual(t, http.StatusOK, send(t, http.MethodGet, string(p)+"api/call", call).status)
	assert.Zero(t, calls.Load())

	assert.Equal(t, http.StatusOK, send(t, http.MethodPost, string(p)+"api/call", call, "Origin", origin).status)
	tunnel := []string{"Host", "localhost:9000", "Origin", "http://localhost:9000"}
	assert.Equal(t, http.StatusOK, send(t, http.MethodPost, string(p)+"api/call", call, tunnel...).status)
	assert.EqualValues(t, 2, calls.Load())

	index := send(t, http.MethodGet, strings.TrimSuffix(string(p), "/"), "")
	assert.Contains(t, index.body, "<title>Patchbay console</title>")
	assert.Contains(t, index.header.Get("Content-Security-Policy"), "default-src 'none'")
}

func TestReadOnly(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	p := open(t, patchbaytest.NewServer(t), console.Config{ReadOnly: true}, counting("topic:count", &calls))
	for path, body := range map[string]string{"call": `{"pattern":"topic:count"}`, "replay": `{"ids":[1]}`} {
		r := send(t, http.MethodPost, string(p)+"api/"+path, body)
		assert.Equal(t, http.StatusForbidden, r.status)
		assert.Contains(t, r.body, "read-only")
	}
	assert.Len(t, ask[object](t, p, "explain", object{"message": "topic:count"})["verdicts"], 1)
	assert.Equal(t, true, ask[object](t, p, "system", nil)["readOnly"])
	assert.Zero(t, calls.Load())
}

func TestLocalRoutesAreOutOfReach(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	p := open(t, patchbaytest.NewServer(t), console.Config{}, counting("topic:private", &calls, core.Local()))
	assert.NotNil(t, ask[outcome](t, p, "call", object{"pattern": "topic:private"}).Error)
	assert.Zero(t, calls.Load())
}

func TestTextStaysText(t *testing.T) {
	t.Parallel()
	const markup = "<script>alert(1)</script>"
	p := open(t, patchbaytest.NewServer(t), console.Config{}, func(h *core.Host) error {
		_, err := h.Add("topic:prank", func(context.Context, *core.Request) (any, error) { return nil, core.NewError(418, "Prank", markup) })
		return err
	})
	r := send(t, http.MethodPost, string(p)+"api/call", `{"pattern":"topic:prank"}`)
	assert.Equal(t, "application/json", r.header.Get("Content-Type"))
	assert.Equal(t, "nosniff", r.header.Get("X-Content-Type-Options"))
	assert.NotContains(t, r.body, "<")
	assert.Equal(t, markup, ask[outcome](t, p, "call", object{"pattern": "topic:prank"}).Error.Message)

	files, err := filepath.Glob("assets/*")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, name := range files {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		code := strings.ReplaceAll(string(text), "http://www.w3.org/2000/svg", "")
		assert.NotRegexp(t, `innerHTML|outerHTML|insertAdjacentHTML|document\.write|eval\(|https?://`, code, name)
	}
}

func TestBadSettings(t *testing.T) {
	t.Parallel()
	for want, cfg := range map[string]console.Config{
		`":7420" is not a loopback`:        {Listen: ":7420"},
		`"0.0.0.0:7420" is not a loopback`: {Listen: "0.0.0.0:7420"},
		"missing port":                     {Listen: "localhost"},
		"16 to 256":                        {Token: "short"},
		"letters, digits":                  {Token: token + "/"},
	} {
		assert.ErrorContains(t, cfg.Validate(), want)
	}
}

func TestAGivenTokenIsNotLogged(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	cfg := core.Config{Name: "front", Conn: patchbaytest.NewServer(t).Connect(t), Logger: slog.New(slog.NewTextHandler(&log, nil))}
	host := patchbaytest.Start(t, cfg, func(h *core.Host) error {
		_, err := console.New(h, console.Config{Listen: "127.0.0.1:0", Token: token})
		return err
	})
	require.NoError(t, host.Stop(t.Context()))
	assert.Contains(t, log.String(), "the console is open")
	assert.NotContains(t, log.String(), token)
}
