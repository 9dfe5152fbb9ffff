// Package sysclient monitors NATS servers through their system account: typed
// queries that know when every server has answered, and a health watcher whose
// findings are events. It does not link nats-server.
package sysclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/natsconn"
)

const id = "sysclient"

var errNoServerGiven = errors.New("there is no server to monitor: connect the host, or set the plugin's nats.url")

// Plugin enables the package in a program built on package app.
var Plugin = core.Plugin[Config, *Client]{
	ID: id, Summary: "Monitors NATS servers: queries, and health changes as events.",
	New: New, Commands: []core.Command{command},
}

// Config is the plugin's settings.
type Config struct {
	NATS    connect.Config `json:"nats" doc:"A connection to the system account; without a url, to the host's servers. If empty, the embedded server's system account or else the host's connection is used."`
	Timeout time.Duration  `json:"timeout" default:"2s" doc:"How long a query waits for servers that have not answered."`
	Expose  bool           `json:"expose" doc:"Serve the actions and publish the events on NATS, to anyone who may use the topic sys."`
	Watch   WatchConfig    `json:"watch" doc:"The health watcher."`
}

func (c *Config) hasOwnConnection() bool { return c.NATS != connect.Config{} }

// Client asks servers about themselves. It is safe for concurrent use.
type Client struct {
	conn    atomic.Pointer[nats.Conn]
	timeout time.Duration
	known   memory
}

// NewClient returns a client on a borrowed connection, without a host, actions
// or events. A timeout of zero is the default, as in Config.
func NewClient(nc *nats.Conn, timeout time.Duration) *Client {
	c := &Client{timeout: cmp.Or(timeout, 2*time.Second)}
	c.conn.Store(nc)
	return c
}

// New adds the plugin to a host. Its queries work once the host has started.
func New(host *core.Host, cfg Config) (*Client, error) {
	if cfg.Timeout < 0 || cfg.Watch.Interval < 0 {
		return nil, errors.New("sysclient: the timeout and the watch interval cannot be negative")
	}
	if err := cfg.NATS.Validate(); err != nil {
		return nil, fmt.Errorf("sysclient: nats: %w", err)
	}
	p := &plugin{Client: NewClient(nil, cfg.Timeout), host: host, cfg: cfg, log: host.Logger().With("plugin", id)}
	if err := core.Decorate(host, p.Client); err != nil {
		return nil, err
	}
	var scope []core.RouteOption
	if !cfg.Expose {
		scope, p.scope = append(scope, core.Local()), append(p.scope, core.Local())
	}
	for _, q := range queries {
		if _, err := host.Add("topic:"+Topic+",cmd:"+q.name, q.handler(p.Client), append(scope, q.types)...); err != nil {
			return nil, err
		}
	}
	host.AddCheck(id, func(ctx context.Context) error { return natsconn.Within(ctx, p.connected) })
	err := errors.Join(
		host.Hook(core.Hook{Name: id, Start: p.connect, Stop: p.disconnect}),
		host.Hook(core.Hook{Name: id, Open: p.startWatching, Close: p.stopWatching}),
	)
	return p.Client, err
}

// From returns the host's client.
func From(host *core.Host) (*Client, bool) { return core.Decoration[*Client](host) }

func (c *Client) connection() (*nats.Conn, error) {
	nc := c.conn.Load()
	if nc == nil {
		return nil, core.ErrUnavailable.Withf("sysclient's host is not running")
	}
	return nc, nil
}

// connected blocks while the connection is stalled.
func (c *Client) connected() error {
	nc, err := c.connection()
	if err == nil && !nc.IsConnected() {
		return core.ErrUnavailable.Withf("the system connection is %s", nc.Status())
	}
	return err
}

// plugin ties a Client to a host's life.
type plugin struct {
	*Client
	host  *core.Host
	cfg   Config
	log   *slog.Logger
	scope []core.CallOption
	stop  func()
}

func (p *plugin) connect(ctx context.Context) (err error) {
	nc := p.host.Conn()
	switch system, embedded := core.Decoration[connect.System](p.host); {
	case p.cfg.hasOwnConnection():
		nc, err = dialBeside(ctx, p.cfg.NATS, nc, p.log, nats.Name(p.host.Name()+" "+id))
	case embedded:
		nc, err = system(ctx)
	case nc == nil:
		err = errNoServerGiven
	}
	p.conn.Store(nc)
	return err
}

// dialBeside takes settings that have no URL to the servers of another connection, without its credentials.
func dialBeside(ctx context.Context, own connect.Config, other *nats.Conn, log *slog.Logger, options ...nats.Option) (*nats.Conn, error) {
	switch {
	case own.URL != "":
	case other == nil:
		return nil, errNoServerGiven
	case other.Opts.InProcessServer != nil:
		// Such a connection's URL is the default one, where a stranger may listen.
		own.TLS, own.SocksProxy = connect.TLS{}, ""
		options = append(options, nats.InProcessServer(other.Opts.InProcessServer))
	default:
		own.URL = strings.Join(other.Servers(), ",")
	}
	return connect.Dial(ctx, own, log, options...)
}

func (p *plugin) disconnect(ctx context.Context) error {
	if nc := p.conn.Swap(nil); nc != p.host.Conn() {
		tidy(ctx, nc.Close)
	}
	return nil
}

// tidy runs a step of clean-up, but does not wait long for it, since the connection may be stalled.
func tidy(ctx context.Context, step func()) {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	_ = natsconn.Within(ctx, func() error { step(); return nil })
}

func (p *plugin) startWatching(ctx context.Context) error {
	p.stop = func() {}
	if p.cfg.Watch.Disabled {
		return nil
	}
	life, cancel := context.WithCancel(context.Background())
	w, err := p.newWatcher(ctx, p.cfg.Watch, func(e Event) {
		if err := Events.Publish(life, p.host, e, p.scope...); err != nil && life.Err() == nil {
			p.log.Warn("a system event was not published", "event", e.Kind, "error", err)
		}
	})
	if err != nil {
		cancel()
		return fmt.Errorf("starting the health watcher, which watch.disabled turns off: %w", err)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.run(life)
	}()
	p.stop = func() {
		cancel()
		<-done
	}
	return nil
}

func (p *plugin) stopWatching(context.Context) error {
	p.stop()
	return nil
}
