package core_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

// mutedLink is a connection that can fall silent and stay open, as a hung process's does.
type mutedLink struct {
	net.Conn
	muted atomic.Bool
}

func (l *mutedLink) Dial(network, address string) (_ net.Conn, err error) {
	l.Conn, err = net.Dial(network, address)
	return l, err
}

func (l *mutedLink) Write(p []byte) (int, error) {
	if l.muted.Load() {
		return len(p), nil
	}
	return l.Conn.Write(p)
}

func TestOrphanedCallsFail(t *testing.T) {
	const heartbeat = 300 * time.Millisecond
	for _, fate := range []string{"dies", "hangs", "stops"} {
		t.Run(fate, func(t *testing.T) {
			t.Parallel()
			server, g, line := newServer(t), newGate(), &mutedLink{}
			nc := server.Connect(t, nats.SetCustomDialer(line))
			cfg := core.Config{Name: "tax", Conn: nc, Heartbeat: heartbeat}
			if fate == "stops" {
				cfg.Heartbeat = wait // so that a busy machine cannot make it look hung
			}
			worker := patchbaytest.Start(t, cfg, route(general, g.handle))
			defer nc.Close()
			defer g.open()
			caller := patchbaytest.Start(t, core.Config{Conn: server.Connect(t), Heartbeat: heartbeat})
			learn(t, caller, "tax")
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			watched := async(func() error { return caller.Act(ctx, general, nil, nil, core.Attach(core.KindDurable)) })
			plain := async(func() error { return caller.Act(ctx, general, nil, nil) })
			receive(t, g.entered)
			receive(t, g.entered)
			switch fate {
			case "dies":
				nc.Close()
			case "hangs":
				line.muted.Store(true)
			default:
				stopped := async(func() error { return worker.Stop(ctx) })
				assert.Never(t, func() bool { return len(watched) > 0 }, 4*heartbeat, heartbeat/10)
				g.open()
				require.NoError(t, receive(t, watched))
				require.NoError(t, receive(t, stopped))
				return
			}
			err := receive(t, watched)
			require.ErrorIs(t, err, core.ErrUnavailable)
			assert.False(t, core.NotRun(err))
			cancel()
			require.ErrorIs(t, receive(t, plain), context.Canceled)
		})
	}
}
