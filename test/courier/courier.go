// Package courier is a plugin that shows what a module outside Patchbay can do with
// package driver. It defines a kind of call, a guard and a transport, and uses a tap.
package courier

import (
	"context"
	"slices"
	"sync"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

const id = "courier"

// Parcel is a kind of call that may wait for a long time and must not be repeated.
var Parcel = driver.NewKind("parcel", driver.LongLived|driver.NoRetry)

// MetaBadge is the metadata key of the caller's badge.
const MetaBadge = "badge"

// ErrNoBadge refuses a call that lacks the route's badge.
var ErrNoBadge = core.NewError(403, "NoBadge", "the route needs another badge")

// Plugin is for package app.
var Plugin = core.Plugin[Config, *Courier]{ID: id, Summary: "Carries a topic over HTTP.", New: New}

// Config is the plugin's settings.
type Config struct {
	Topic  string `json:"topic" doc:"The topic to carry over HTTP in place of NATS."`
	Listen string `json:"listen" doc:"The address at which this host takes the topic's calls."`
	Peer   string `json:"peer" doc:"The address to which it sends them."`
}

// Courier is the plugin on one host.
type Courier struct {
	host driver.Host

	mu  sync.Mutex
	log []Record
}

// Record is one call that the host has sent, relayed or served.
type Record struct {
	Kind   driver.Kind
	Served bool
	Error  string // its name
}

// New adds the plugin to a host that has not started.
func New(host *core.Host, cfg Config) (*Courier, error) {
	c := &Courier{host: host.Driver()}
	if err := core.Decorate(host, c); err != nil {
		return nil, err
	}
	var removeTap func()
	err := host.Hook(core.Hook{
		Name: id, Enforces: id, Serve: c.checkBadge, Stage: driver.StageAuthorize, Blind: true,
		Start: func(context.Context) error { removeTap = c.host.Tap(c.record); return nil },
		Stop:  func(context.Context) error { removeTap(); return nil },
	})
	if err == nil && cfg.Topic != "" {
		err = addTransport(host, cfg)
	}
	return c, err
}

// Badge lets only callers with that badge reach a route and its special cases.
func Badge(name string) core.Option {
	return core.Attach(driver.Guard{Name: id, Needs: []string{name}, Inherited: true})
}

func (c *Courier) checkBadge(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		guard, _ := c.host.Guard(req.Route, id)
		for _, badge := range guard.Needs {
			if core.Meta(ctx, MetaBadge) != badge {
				return nil, ErrNoBadge
			}
		}
		return next(ctx, req)
	}
}

func (c *Courier) record(call driver.Call) {
	r := Record{Kind: call.Message.Kind, Served: call.Served}
	if call.Reply.Err != nil {
		r.Error = call.Reply.Err.Name
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.log = append(c.log, r)
}

// Log returns the calls that have ended.
func (c *Courier) Log() []Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.log)
}
