// Package requestmany gets many replies to one call: from any NATS responder
// with [Many.Request], as a paced stream from one action with [DefineStream]
// and [DefineBytes], or from every instance of an action with [Gather].
//
// Each is an iterator that starts its call when it is ranged over, and ends it
// with the loop. A loop that saw no error has seen every reply.
package requestmany

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/requestmany/internal/stream"
	"github.com/patchbay-go/patchbay/workers"
)

// Plugin is the plugin for package app.
var Plugin = core.Plugin[Config, *Many]{
	ID:       "requestmany",
	Summary:  "Streamed replies, gathers from every instance, and requests with many replies.",
	New:      New,
	Commands: []core.Command{streamCommand, gatherCommand},
}

// ErrTruncated means that replies are missing. The error also matches its
// cause: ErrStalled, context.DeadlineExceeded, core.ErrUnavailable and so on.
var ErrTruncated = stream.ErrTruncated

// Config holds the plugin's settings. The zero value is the default.
type Config struct {
	Window       core.Size     `json:"window" default:"4MiB" doc:"How far a stream's sender may run ahead of this host's loop."`
	Budget       core.Size     `json:"budget" default:"24MiB" doc:"Bytes that all streams together may have on their way to this host. Keep it below half of the server's max_pending."`
	Idle         time.Duration `json:"idle" default:"the host's timeout" doc:"How long a stream with no deadline may wait for its handler's next chunk."`
	Pause        time.Duration `json:"pause" default:"1m" doc:"How long a stream with no deadline may wait for its caller to read on."`
	PlainTimeout time.Duration `json:"plain_timeout" default:"1m" doc:"How long a stream to a plain NATS client may last."`
	StopGrace    time.Duration `json:"stop_grace" default:"2s" doc:"How long a stopping host lets streams run on."`
	Buffer       core.Size     `json:"buffer" default:"256MiB" doc:"Replies that one Request holds for a slow loop."`
}

// forStreams checks the settings, and fills in their defaults.
func (c Config) forStreams(host core.Config) (stream.Config, error) {
	s := stream.Config{
		Window: int64(cmp.Or(c.Window, 4<<20)), Budget: int64(cmp.Or(c.Budget, 24<<20)),
		Idle: cmp.Or(c.Idle, host.Timeout), Pause: cmp.Or(c.Pause, time.Minute),
		PlainTimeout: cmp.Or(c.PlainTimeout, time.Minute), StopGrace: cmp.Or(c.StopGrace, 2*time.Second),
	}
	switch {
	case s.Window < stream.MinWindow || s.Window > stream.MaxWindow:
		return s, core.ErrInvalid.Withf("requestmany: window must be from %s to %s", core.Size(stream.MinWindow), core.Size(stream.MaxWindow))
	case min(c.Buffer, c.Budget) < 0 || min(c.Idle, c.Pause, c.PlainTimeout, c.StopGrace) < 0:
		return s, core.ErrInvalid.Withf("requestmany: budget, idle, pause, plain_timeout, stop_grace and buffer cannot be negative")
	}
	return s, nil
}

// Many makes and serves a host's calls with many replies. It is safe for concurrent use.
type Many struct {
	host    *core.Host
	buffer  int64
	streams *stream.Endpoint
	workers workers.Pool // for gathers
}

// New adds the plugin to a host that has not started.
func New(host *core.Host, cfg Config) (*Many, error) {
	streams, err := cfg.forStreams(host.Config())
	if err != nil {
		return nil, err
	}
	m := &Many{host: host, buffer: int64(cfg.Buffer), streams: stream.New(host, streams)}
	if err := core.Decorate(host, m); err != nil {
		return nil, err
	}
	endWorkers := func(context.Context) error { m.workers.Close(); return nil }
	return m, errors.Join(host.Hook(core.Hook{Name: "requestmany", Stop: endWorkers}), host.Hook(m.streams.Hook()))
}

// From returns the host's plugin.
func From(host *core.Host) (*Many, bool) { return core.Decoration[*Many](host) }
