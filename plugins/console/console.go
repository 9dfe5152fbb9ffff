// Package console serves one web page that shows the whole running system: who calls whom,
// the routes, live calls, durable messages and the servers. It runs as the command
// "console", or as a plugin inside a service.
package console

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/console/internal/watch"
	"github.com/patchbay-go/patchbay/schema"
)

const (
	pluginID      = "console"
	defaultListen = "127.0.0.1:7420"
)

// Plugin enables the package under the ID "console", and adds the command of that name.
var Plugin = core.Plugin[Config, *Console]{
	ID: pluginID, Summary: "Shows the running system in a browser.", New: New, Commands: []core.Command{command},
}

// Config is the plugin's settings. The zero value is the default.
type Config struct {
	Listen   string         `json:"listen" default:"127.0.0.1:7420" doc:"A loopback address for the page. Port 0 picks a free one."`
	Token    core.Secret    `json:"token" default:"a random one" doc:"The secret part of the page's address: at least 16 letters, digits, - and _."`
	ReadOnly bool           `json:"read_only" doc:"Refuse to call routes and to replay dead letters."`
	System   connect.Config `json:"system" doc:"A connection to the system account, for the page Servers. It is not needed beside the plugin sysclient or an embedded server."`
}

var tokenForm = regexp.MustCompile(`^[\w-]{16,256}$`)

// Validate checks the settings.
func (c Config) Validate() error {
	host, _, err := net.SplitHostPort(cmp.Or(c.Listen, defaultListen))
	switch {
	case err != nil:
		return fmt.Errorf("listen: %w", err)
	case !isLoopback(host):
		return fmt.Errorf("listen: %q is not a loopback address; from another machine, reach the console through a tunnel such as ssh -L", c.Listen)
	case c.Token != "" && !tokenForm.MatchString(string(c.Token)):
		return errors.New("token: it must be 16 to 256 letters, digits, - and _")
	case c.System != connect.Config{} && c.System.URL == "":
		return errors.New("system: it needs a url")
	}
	return c.System.Validate()
}

// processToken outlasts a reload, so an open page keeps working.
var processToken = sync.OnceValue(rand.Text)

// Console is one host's web page.
type Console struct {
	host    *core.Host
	cfg     Config
	token   string
	watcher *watch.Watcher
	system  systemAccess
	url     atomic.Pointer[string]

	server  *http.Server
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// New adds the plugin to a host that has not started. The page opens when the host
// starts, and the host logs its address. Calls from the page are that host's calls.
func New(host *core.Host, cfg Config) (*Console, error) {
	c, err := add(host, cfg)
	if err != nil {
		return nil, err
	}
	return c, host.Hook(core.Hook{Name: pluginID, Open: c.logAddress})
}

func add(host *core.Host, cfg Config) (*Console, error) {
	if err := cfg.Validate(); err != nil {
		return nil, fmt.Errorf("console: %w", err)
	}
	c := &Console{host: host, cfg: cfg, token: cmp.Or(string(cfg.Token), processToken()), watcher: watch.New(host)}
	if err := core.Decorate(host, c); err != nil {
		return nil, err
	}
	return c, errors.Join(schema.Publish(host), host.Hook(core.Hook{Name: pluginID, Open: c.open, Close: c.close}))
}

// From returns the host's console.
func From(host *core.Host) (*Console, bool) { return core.Decoration[*Console](host) }

// URL returns the page's address, which holds the token. It is "" until the host has started.
func (c *Console) URL() string {
	if origin := c.url.Load(); origin != nil {
		return *origin + "/" + c.token + "/"
	}
	return ""
}

// logAddress leaves out a token that the settings give. A random one can be learned in no other way.
func (c *Console) logAddress(context.Context) error {
	url := c.URL()
	if c.cfg.Token != "" {
		url = *c.url.Load() + "/TOKEN/"
	}
	c.host.Logger().Info("the console is open", "url", url)
	return nil
}

func (c *Console) open(context.Context) error {
	if c.host.Conn() == nil {
		return errors.New("the host has no NATS connection; the plugin embedded can give it one")
	}
	listener, err := c.host.Listen(cmp.Or(c.cfg.Listen, defaultListen))
	if err != nil {
		return err
	}
	c.url.Store(new("http://" + listener.Addr().String()))
	var life context.Context
	life, c.cancel = context.WithCancel(context.Background())
	c.server = &http.Server{
		Handler: c.guard(c.routes()), BaseContext: func(net.Listener) context.Context { return life },
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 30 * time.Second, WriteTimeout: 2 * requestTime, IdleTimeout: time.Minute,
		ErrorLog: slog.NewLogLogger(c.host.Logger().Handler(), slog.LevelWarn),
	}
	c.running.Go(func() { c.watcher.Run(life) })
	c.running.Go(func() {
		if err := c.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			c.host.Logger().Error("the console has closed", "error", err)
		}
	})
	return nil
}

func (c *Console) close(ctx context.Context) error {
	c.cancel()
	// The requests are cancelled. What can remain is a browser's spare connection, which is not worth a wait.
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	if c.server.Shutdown(ctx) != nil {
		_ = c.server.Close() // it fails only for a listener, and that is closed
	}
	c.running.Wait()
	c.system.close()
	return nil
}
