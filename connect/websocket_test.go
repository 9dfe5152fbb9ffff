package connect_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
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
				patchbaytest.Start(t, core.Config{Name: "server", Conn: serving}, addMany, setup)
				test(t, patchbaytest.Start(t, core.Config{Name: "caller", Conn: calling, Timeout: 3 * wait}, addMany))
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

func addMany(host *core.Host) error {
	_, err := requestmany.New(host, requestmany.Config{})
	return err
}

func TestStreamedRepliesOverWebSockets(t *testing.T) {
	download := requestmany.DefineBytes[struct{}]("topic:files,cmd:download")
	pages := requestmany.DefineStream[struct{}, string]("topic:files,cmd:pages")
	file := append(noise(maxPayload+1), make([]byte, maxPayload)...)
	const size = maxPayload - 2048
	sent := []string{base64.StdEncoding.EncodeToString(noise(size))[:size], "short", strings.Repeat("é", size/2)}

	overWebSockets(t, func(host *core.Host) error {
		many, _ := requestmany.From(host)
		_, err := download.Add(many, func(_ context.Context, _ struct{}, w io.Writer) error {
			_, err := w.Write(file)
			return err
		})
		if err != nil {
			return err
		}
		_, err = pages.Add(many, func(_ context.Context, _ struct{}, send func(string) error) error {
			for _, page := range sent {
				if err := send(page); err != nil {
					return err
				}
			}
			return nil
		})
		return err
	}, func(t *testing.T, caller *core.Host) {
		many, _ := requestmany.From(caller)
		r := download.Reader(t.Context(), many, struct{}{})
		defer r.Close()
		data, err := io.ReadAll(r)
		require.NoError(t, err)
		require.True(t, bytes.Equal(file, data), "the bytes changed on their way")

		var got []string
		for page, err := range pages.Act(t.Context(), many, struct{}{}) {
			require.NoError(t, err)
			got = append(got, page)
		}
		require.True(t, slices.Equal(sent, got), "the pages changed on their way")
	})
}

func TestFullMessagesInARowWhenCompressed(t *testing.T) {
	for _, size := range []int{2048, maxPayload} {
		s := newServer(t, fmt.Sprintf(`max_payload: %d, websocket { listen: "127.0.0.1:-1", no_tls: true, compression: true }`, size))
		var wire atomic.Int64
		nc, logged := dial(t, connect.Config{URL: "ws://" + relay(t, strings.TrimPrefix(s.WebsocketURL(), "ws://"), &wire), Compression: true})
		sub, err := nc.SubscribeSync("full")
		require.NoError(t, err)
		sent := bytes.Repeat([]byte("ab"), size/2)
		for range 3 {
			require.NoError(t, nc.Publish("full", sent))
		}
		for range 3 {
			msg, err := sub.NextMsg(wait)
			require.NoError(t, err)
			require.True(t, bytes.Equal(sent, msg.Data))
		}
		assert.Less(t, wire.Load(), int64(3*size), "either direction alone would take more without compression")
		assert.Empty(t, logged.String())
	}
}

func TestCompressionKeepsToTheAccountsMaxPayload(t *testing.T) {
	o := newOperator(func(l *jwt.OperatorLimits) { l.Payload = 4096 })
	s := newServer(t, o.config+`websocket { listen: "127.0.0.1:-1", no_tls: true, compression: true }`)
	token, seed, _ := o.user(false)
	nc, _ := dial(t, connect.Config{URL: s.WebsocketURL(), Compression: true, JWT: token, Seed: seed, ReconnectWait: time.Millisecond})
	sub, err := nc.SubscribeSync("burst")
	require.NoError(t, err)
	for reconnects := range uint64(2) {
		require.Eventually(t, func() bool { return nc.Stats().Reconnects == reconnects && nc.IsConnected() }, wait, time.Millisecond)
		for range 50 {
			require.NoError(t, nc.Publish("burst", make([]byte, 4000)))
		}
		for range 50 {
			_, err := sub.NextMsg(wait)
			require.NoError(t, err)
		}
		require.Equal(t, reconnects, nc.Stats().Reconnects)
		require.NoError(t, nc.ForceReconnect())
	}
}

type counter struct{ *atomic.Int64 }

func (c counter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}

// relay passes one connection on to address, and counts its bytes.
func relay(t *testing.T, address string, count *atomic.Int64) string {
	l := listen(t)
	far := must(new(net.Dialer).DialContext(t.Context(), "tcp", address))
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(io.MultiWriter(counter{count}, to), from)
		_ = to.Close()
	}
	go func() {
		if near, err := l.Accept(); err == nil {
			go pass(near, far)
			pass(far, near)
		}
	}()
	return l.Addr().String()
}

func TestCompressionKeepsTLSAndCredentials(t *testing.T) {
	p, dir := newPKI(), core.Path(t.TempDir())
	s := newServer(t, "authorization { token: hunter2 }", patchbaytest.Options(func(o *server.Options) {
		o.Websocket = server.WebsocketOpts{Host: "127.0.0.1", Port: -1, Compression: true, TLSConfig: p.serverTLS(true)}
	}))
	cfg := connect.Config{URL: strings.Replace(s.WebsocketURL(), "//", "//hunter2@", 1), Compression: true, TLS: p.pemFiles(t, dir, unchanged)}
	_, logged := dial(t, cfg)

	misnamed := cfg.TLS
	misnamed.ServerName = "other.test"
	for _, settings := range []connect.TLS{{}, misnamed} {
		var unverified *tls.CertificateVerificationError
		assert.ErrorAs(t, dialError(t, connect.Config{URL: cfg.URL, Compression: true, TLS: settings}), &unverified)
	}
	plain := newServer(t, `websocket { listen: "127.0.0.1:-1", no_tls: true }`)
	assert.Error(t, dialError(t, connect.Config{URL: plain.WebsocketURL(), Compression: true, TLS: cfg.TLS}), "TLS settings require TLS")

	p = newPKI()
	s.Restart()
	logged.await(t, "cannot reconnect")
	p.pemFiles(t, dir, unchanged)
	logged.await(t, `msg="reconnected to NATS" url=`+s.WebsocketURL())
	assert.NotContains(t, logged.String(), "hunter2")
}

func TestCompressedConnectionFindsTheRestOfTheCluster(t *testing.T) {
	p := newPKI()
	cluster := patchbaytest.NewCluster(t, patchbaytest.NoJetStream(), patchbaytest.Options(func(o *server.Options) {
		o.Websocket = server.WebsocketOpts{Host: "127.0.0.1", Port: -1, Compression: true, TLSConfig: p.serverTLS(false)}
	}))
	nc, logged := dial(t, connect.Config{URL: cluster[0].WebsocketURL(), Compression: true, TLS: connect.TLS{CA: tempFile(t, p.root.certPEM())}})
	require.Eventually(t, func() bool { return len(nc.DiscoveredServers()) == 2 }, wait, tick)
	cluster[0].Stop()
	logged.await(t, `msg="reconnected to NATS" url=wss://`)
	assert.NoError(t, nc.Flush())
}
