package console_test

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/console"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const patience = time.Minute

// page is a console's address.
type page string

func open(t *testing.T, server *patchbaytest.Server, cfg console.Config, setup ...patchbaytest.Setup) page {
	cfg.Listen = "127.0.0.1:0"
	host := server.Host(t, "front", append(setup, func(h *core.Host) error {
		_, err := console.New(h, cfg)
		return err
	})...)
	c, _ := console.From(host)
	return page(c.URL())
}

type response struct {
	status int
	header http.Header
	body   string
}

// send takes headers as pairs of key and value.
func send(t require.TestingT, method, url, body string, headers ...string) response {
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	require.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host, req.Close = req.Header.Get("Host"), true
	resp, err := (&http.Client{Timeout: patience}).Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return response{resp.StatusCode, resp.Header, string(text)}
}

// ask gets a path of the API, or posts a body to it.
func ask[T any](t require.TestingT, p page, path string, body any) (answer T) {
	method, text := http.MethodGet, []byte(nil)
	if body != nil {
		method = http.MethodPost
		text, _ = json.Marshal(body)
	}
	r := send(t, method, string(p)+"api/"+path, string(text))
	require.Equal(t, http.StatusOK, r.status, r.body)
	require.NoError(t, json.Unmarshal([]byte(r.body), &answer))
	return answer
}

type object = map[string]any

type outcome struct {
	Result, Trace string
	Truncated     bool
	Error         *core.Error
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, 100*time.Millisecond)
}
