package streaming_test

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

const serverVariable = "PATCHBAY_TEST_SERVER"

// runServer is a server process. It leaves its URL in its directory once it is ready.
func runServer() {
	dir := os.Args[1]
	port, err := strconv.Atoi(os.Args[2])
	check(err)
	s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: port, NoLog: true, JetStream: true, StoreDir: dir})
	check(err)
	s.Start()
	if !s.ReadyForConnections(patience) {
		panic("the server is not ready")
	}
	check(os.WriteFile(filepath.Join(dir, "new"), []byte(s.ClientURL()), 0o600))
	check(os.Rename(filepath.Join(dir, "new"), filepath.Join(dir, "url")))
	_, _ = io.Copy(io.Discard, os.Stdin) // ends with the test
	os.Exit(0)
}

func serverURL(dir string) string {
	url, _ := os.ReadFile(filepath.Join(dir, "url")) // empty until the server is up
	return string(url)
}

func TestWhatTheServerForgetsDoesNotRunAgain(t *testing.T) {
	patchbaytest.NeedsServer(t, "2.14", "resetting a consumer")
	w := newWorld(t)
	s := w.service("a")
	got, _ := s.collect(streaming.Subscription{AckWait: time.Second})
	s.send(1, 1)
	s.settle()
	st := s.statuses()[0]
	reset := func() {
		reply, err := w.js.Conn().Request("$JS.API.CONSUMER.RESET."+st.Stream+"."+st.Consumer, []byte(`{"seq":1}`), patience)
		require.NoError(t, err)
		require.NotContains(t, string(reply.Data), `"error"`)
	}
	reset() // without an outage, someone means it
	got.await(t, 2)
	s.settle()
	state := filepath.Join(w.server.StoreDir(), "$G", "streams", st.Stream, "obs", st.Consumer, "o.dat")
	w.server.Stop()
	waitFor(t, "the outage to show", func() bool { return s.health() != nil })
	require.NoError(t, os.Remove(state))
	w.server.Restart()
	s.send(2, 2)
	assert.Equal(t, []int{1, 1, 2}, got.await(t, 3))
}

func TestProofServerIsKilled(t *testing.T) {
	patchbaytest.NeedsGoAPI(t)
	t.Parallel()
	for _, subscribers := range []int{1, 2} {
		dir, port, top := t.TempDir(), strconv.Itoa(patchbaytest.Port(t)), t
		kill, _ := spawn(t, serverVariable, dir, port)
		waitFor(t, "the server", func() bool { return serverURL(dir) != "" })
		t.Run("subscribers="+strconv.Itoa(subscribers), func(t *testing.T) { // which stop before the last server does
			nc, err := nats.Connect(serverURL(dir), nats.MaxReconnects(-1), nats.ReconnectWait(soon), nats.Timeout(patience))
			require.NoError(t, err)
			t.Cleanup(nc.Close)
			r := newTrial(serviceOn(t, nc, "source"), serverURL(dir))
			for range subscribers {
				r.spawn()
			}
			r.run(slices.Repeat([]func(){func() {
				kill()
				kill, _ = spawn(top, serverVariable, dir, port)
			}}, 3)...)
		})
	}
}
