package sockets

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/internal/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const anyPort = "127.0.0.1:0"

func listen(t *testing.T, g *Generation) net.Listener {
	t.Helper()
	listener, err := g.Listen("tcp", anyPort)
	require.NoError(t, err)
	return listener
}

func TestASocketLastsAsLongAsItsLastHolder(t *testing.T) {
	pool := NewPool()
	old, next := pool.Generation(), pool.Generation()
	first, second := listen(t, old), listen(t, old)
	assert.NotEqual(t, first.Addr(), second.Addr(), "one generation never shares with itself")
	joined := listen(t, next)
	assert.Equal(t, first.Addr(), joined.Addr())

	// Nobody accepts this one before its first holder closes.
	client, err := net.Dial("tcp", first.Addr().String())
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, old.Close())
	_, err = first.Accept()
	require.ErrorIs(t, err, net.ErrClosed)
	conn, err := joined.Accept()
	require.NoError(t, err)
	assert.Equal(t, client.LocalAddr().String(), conn.RemoteAddr().String())
	require.NoError(t, conn.Close())

	require.NoError(t, joined.Close())
	assert.Empty(t, pool.sockets)
}

func serve(t *testing.T, g *Generation, answer string) (*http.Server, string) {
	listener := listen(t, g)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, answer) })}
	go server.Serve(listener) //nolint:errcheck // it ends with Shutdown
	return server, "http://" + listener.Addr().String()
}

func get(url string) (string, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 20 * time.Second}
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func TestTheOldGenerationServesUntilItRetires(t *testing.T) {
	pool := NewPool()
	old := pool.Generation()
	oldServer, url := serve(t, old, "old")
	defer oldServer.Close()
	nextServer, _ := serve(t, pool.Generation(), "next")
	defer nextServer.Close()
	for _, want := range []string{"old", "next"} {
		for range 10 {
			answer, err := get(url)
			require.NoError(t, err)
			require.Equal(t, want, answer)
		}
		old.Retire(t.Context())
	}
}

func TestHandoversLoseNoConnection(t *testing.T) {
	pool := NewPool()
	g := pool.Generation()
	server, url := serve(t, g, "ok")
	load, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for load.Err() == nil {
				if _, err := get(url); !assert.NoError(t, err) {
					return
				}
			}
		})
	}
	for range 10 {
		next := pool.Generation()
		nextServer, _ := serve(t, next, "ok")
		_, err := get(url)
		assert.NoError(t, err)
		g.Retire(t.Context())
		assert.NoError(t, server.Shutdown(t.Context()))
		assert.NoError(t, g.Close())
		g, server = next, nextServer
	}
	stop()
	clients.Wait()
	require.NoError(t, server.Close())
	require.NoError(t, g.Close())
}
