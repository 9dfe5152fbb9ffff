package connect_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

const maxPayload = 1 << 20

type text struct {
	Text string `json:"text"`
}

var echo = core.Define[text, text]("topic:echo")

func addEcho(host *core.Host) error {
	_, err := echo.Add(host, func(_ context.Context, in text) (text, error) { return in, nil })
	return err
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// overWebSockets runs test with two hosts for each way to connect.
func overWebSockets(t *testing.T, setup patchbaytest.Setup, test func(t *testing.T, caller *core.Host)) {
	for _, secure := range []bool{false, true} {
		for _, compress := range []bool{false, true} {
			t.Run(fmt.Sprintf("tls=%t,compression=%t", secure, compress), func(t *testing.T) {
				t.Parallel()
				cfg, ws := connect.Config{Compression: compress}, server.WebsocketOpts{Host: "127.0.0.1", Port: -1, NoTLS: !secure, Compression: true}
				if secure {
					p := newPKI()
					cfg.TLS, ws.TLSConfig = p.pemFiles(t, core.Path(t.TempDir()), unchanged), p.serverTLS(true)
				}
				s := newServer(t, "", patchbaytest.Options(func(o *server.Options) { o.Websocket, o.TLSTimeout = ws, wait.Seconds() }))
				cfg.URL = s.WebsocketURL()
				serving, _ := dial(t, cfg)
				calling, _ := dial(t, cfg)
				require.Equal(t, compress, calling.Opts.Compression)
				patchbaytest.Start(t, core.Config{Name: "server", Conn: serving}, setup)
				test(t, patchbaytest.Start(t, core.Config{Name: "caller", Conn: calling, Timeout: 3 * wait}))
			})
		}
	}
}

func TestActsOverWebSockets(t *testing.T) {
	const size = maxPayload - 1024
	overWebSockets(t, addEcho, func(t *testing.T, caller *core.Host) {
		for _, sent := range []string{base64.StdEncoding.EncodeToString(noise(size))[:size], strings.Repeat("é", size/2), "short"} {
			got, err := echo.Act(t.Context(), caller, text{sent})
			require.NoError(t, err)
			require.True(t, got.Text == sent, "the text changed on its way")
		}
		_, err := echo.Act(t.Context(), caller, text{strings.Repeat("a", maxPayload)})
		require.ErrorIs(t, err, core.ErrTooLarge)
	})
}
