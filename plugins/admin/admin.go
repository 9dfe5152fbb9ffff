// Package admin serves a running program's settings, calls in flight, profiles, log
// level and reload, as HTTP on a Unix socket that only the program's user can open.
package admin

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

const (
	id = "admin"
	// lastAnswers is how long a stopping host waits for requests, such as the one that reloaded it.
	lastAnswers = time.Second
)

// Plugin is the plugin for package app.
var Plugin = core.Plugin[Config, *Admin]{
	ID: id, Summary: "Settings, calls in flight, profiles, the log level and reload, on a Unix socket",
	New: New, Commands: []core.Command{command},
}

// Config is the plugin's settings.
type Config struct {
	Socket core.Path `json:"socket" default:"$XDG_RUNTIME_DIR/patchbay/<name>.sock" doc:"The socket's file, in a folder that is closed to other users."`
}

// Admin serves one host's socket.
type Admin struct {
	host    *core.Host
	cfg     Config
	calls   inFlight
	server  *http.Server
	serving sync.WaitGroup
}

// New adds the plugin to a host that has not started. The socket is open from before
// the host serves until it has drained, so it also shows the calls that hold up a stop.
func New(host *core.Host, cfg Config) (*Admin, error) {
	a := &Admin{host: host, cfg: cfg}
	if err := core.Decorate(host, a); err != nil {
		return nil, err
	}
	return a, host.Hook(core.Hook{Name: id, Start: a.start, Stop: a.stop, Serve: a.calls.track, Stage: driver.StageObserve, Blind: true})
}

// From returns the host's plugin.
func From(host *core.Host) (*Admin, bool) { return core.Decoration[*Admin](host) }

// Calls returns the calls whose handlers are running, the oldest first.
func (a *Admin) Calls() []Call { return a.calls.list() }

func (a *Admin) start(ctx context.Context) error {
	path, err := a.cfg.path(a.host.Name())
	if err != nil {
		return err
	}
	listener, err := listen(ctx, a.host, path)
	if err != nil {
		return err
	}
	a.server = &http.Server{
		Handler: a.handler(), ReadHeaderTimeout: 5 * time.Second, IdleTimeout: time.Minute,
		ErrorLog: slog.NewLogLogger(a.host.Logger().Handler(), slog.LevelWarn),
	}
	a.serving.Go(func() { _ = a.server.Serve(listener) }) // it ends with stop
	a.host.Logger().Info("the admin socket is open", "socket", path)
	return nil
}

func (a *Admin) stop(ctx context.Context) error {
	defer a.serving.Wait()
	ctx, cancel := context.WithTimeout(ctx, lastAnswers)
	defer cancel()
	if a.server.Shutdown(ctx) != nil {
		return a.server.Close()
	}
	return nil
}
