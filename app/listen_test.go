package app

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/app/internal/cli"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

// stalled is an output that takes nothing until it is released.
type stalled struct {
	io.Writer
	released chan struct{}
}

func (s stalled) Write(data []byte) (int, error) {
	<-s.released
	return s.Writer.Write(data)
}

func listenStalled(t *testing.T, limit core.Size, args ...string) (p *process, release func()) {
	released := make(chan struct{})
	release = sync.OnceFunc(func() { close(released) })
	p = launchWith(t, nil, func(c *cli.Process) { c.Stdout, c.MaxBacklog = stalled{c.Stdout, released}, limit },
		append([]string{"listen", "topic:news", "--json"}, args...)...)
	t.Cleanup(release)
	p.logs("listening", 1)
	return p, release
}

func sendNews(t *testing.T, server *patchbaytest.Server, n int) {
	nc := server.Connect(t)
	for i := range n {
		require.NoError(t, nc.Publish("news", fmt.Appendf(nil, `{"n":%d}`, i)))
	}
	require.NoError(t, nc.Flush())
}

func TestListenHoldsEventsForASlowReader(t *testing.T) {
	const events = 20_000 // more than a route's queue
	server := serverFor(t)
	p, release := listenStalled(t, 0, "--count", fmt.Sprint(events))
	sendNews(t, server, events+10)
	release()
	lines := strings.Split(strings.TrimSpace(p.exits(0)), "\n")
	require.Len(t, lines, events)
	for i, line := range lines {
		var e struct{ Message struct{ N int } }
		require.NoError(t, json.Unmarshal([]byte(line), &e))
		require.Equal(t, i, e.Message.N)
	}
}

func TestListenFailsRatherThanLeaveAGap(t *testing.T) {
	server := serverFor(t)
	p, _ := listenStalled(t, 4096)
	sendNews(t, server, 200)
	assert.Contains(t, p.exits(1), "the output is more than 4.0 KiB behind")

	p = execute(t, nil, "listen", "topic:news")
	p.logs("listening", 1)
	server.Restart()
	assert.Contains(t, p.exits(1), "the connection to NATS was lost")
}

func TestListenEndsOnASignal(t *testing.T) {
	serverFor(t)
	p := execute(t, nil, "listen", "topic:news")
	p.logs("listening", 1)
	p.interrupt()
	p.exits(0)
}
