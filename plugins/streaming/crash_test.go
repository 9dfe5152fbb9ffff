package streaming_test

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

const serverVariable = "PATCHBAY_TEST_SERVER"

// runServer is a server process. It leaves its URL in its directory, and takes the same port next time.
func runServer() {
	dir, port := os.Args[1], server.RANDOM_PORT
	if url := serverURL(dir); url != "" {
		port, _ = strconv.Atoi(url[strings.LastIndexByte(url, ':')+1:])
	}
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

func TestProofServerIsKilled(t *testing.T) {
	t.Parallel()
	dir, top := t.TempDir(), t
	kill, _ := spawn(t, serverVariable, dir)
	waitFor(t, "the server", func() bool { return serverURL(dir) != "" })
	t.Run("with its clients", func(t *testing.T) { // which stop before the last server does
		nc, err := nats.Connect(serverURL(dir), nats.MaxReconnects(-1), nats.ReconnectWait(soon), nats.Timeout(patience))
		require.NoError(t, err)
		t.Cleanup(nc.Close)
		r := newTrial(serviceOn(t, nc, "source"), serverURL(dir))
		r.spawn()
		r.spawn()
		r.run(slices.Repeat([]func(){func() {
			kill()
			kill, _ = spawn(top, serverVariable, dir)
		}}, 3)...)
	})
}
