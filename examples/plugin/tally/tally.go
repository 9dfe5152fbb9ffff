// Package tally is a whole third-party plugin: it counts the slow calls that a host serves.
package tally

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

// Config is the key plugins.tally of a config file.
type Config struct {
	Slow time.Duration `json:"slow" default:"1s" doc:"Calls that take this long count as slow."`
}

// Tally holds the counts. It is the value that the plugin offers to the rest of the program.
type Tally struct{ Calls, Slow atomic.Int64 }

// Plugin is what a program lists to use the plugin.
var Plugin = core.Plugin[Config, *Tally]{ID: "tally", Summary: "Count slow calls", New: New}

// New adds the plugin to a host that has not started.
func New(host *core.Host, cfg Config) (*Tally, error) {
	t, slow := &Tally{}, cmp.Or(cfg.Slow, time.Second)
	if err := core.Decorate(host, t); err != nil {
		return nil, err
	}
	return t, host.Use(func(next core.Handler) core.Handler {
		return func(ctx context.Context, req *core.Request) (any, error) {
			start := time.Now()
			result, err := next(ctx, req)
			t.Calls.Add(1)
			if time.Since(start) >= slow {
				t.Slow.Add(1)
			}
			return result, err
		}
	})
}

// From returns the host's tally.
func From(host *core.Host) (*Tally, bool) { return core.Decoration[*Tally](host) }
