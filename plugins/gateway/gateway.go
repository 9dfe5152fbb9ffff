// Package gateway exposes chosen patterns over HTTP.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rs/cors"
	"golang.org/x/time/rate"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/gateway/internal/budget"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

// Plugin enables the package under the ID "gateway".
var Plugin = core.Plugin[Config, *Gateway]{
	ID: "gateway", Summary: "Expose chosen patterns over HTTP", New: New, Commands: commands,
}

// Gateway turns HTTP requests into acts.
type Gateway struct {
	host    *core.Host
	cfg     Config
	many    *requestmany.Many
	routes  []*route
	mux     http.ServeMux
	cors    *cors.Cors // nil if off
	origins http.CrossOriginProtection
	server  server
	budget  *budget.Budget
	viewers atomic.Int64

	warnings   *rate.Limiter
	streams    context.Context // ends when open streams have to
	endStreams context.CancelFunc
	feeds      context.Context // ends as soon as the gateway closes
	endFeeds   context.CancelFunc
	cleanups   []func() // of what open started
}

// New adds the plugin to a host that has not started, and the requestmany plugin too if the host lacks it.
func New(host *core.Host, cfg Config) (*Gateway, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("gateway: %w", err)
	}
	g := &Gateway{host: host, cfg: cfg, budget: budget.New(int64(cfg.MaxBuffered)), warnings: rate.NewLimiter(2, 20)}
	if cfg.CertFile != "" && cfg.Address != Off {
		g.server.tls, err = cfg.loadTLS()
	}
	if err := errors.Join(err, g.mount()); err != nil {
		return nil, fmt.Errorf("gateway: %w", err)
	}
	if err := core.Decorate(host, g); err != nil {
		return nil, err
	}
	var found bool
	if g.many, found = requestmany.From(host); !found {
		if g.many, err = requestmany.New(host, requestmany.Config{}); err != nil {
			return nil, err
		}
	}
	g.streams, g.endStreams = context.WithCancel(context.Background())
	g.feeds, g.endFeeds = context.WithCancel(context.Background())
	if err := g.addFeeds(); err != nil {
		return nil, fmt.Errorf("gateway: %w", err)
	}
	return g, host.Hook(core.Hook{Name: "gateway", Start: func(context.Context) error { return g.Validate() }, Open: g.open, Close: g.close})
}

// From returns the host's plugin, if it has one.
func From(host *core.Host) (*Gateway, bool) { return core.Decoration[*Gateway](host) }

func (g *Gateway) mount() (problems error) {
	g.mux.HandleFunc("/", g.unlisted)
	if g.cfg.OpenAPI != Off {
		problems = g.handle(http.MethodGet, g.cfg.OpenAPI, g.serveOpenAPI)
	}
	for i, listed := range g.cfg.Routes {
		rt, err := newRoute(listed, g.cfg.Timeout)
		if err == nil {
			g.routes = append(g.routes, rt)
			err = g.handle(rt.Method, rt.Path, func(w http.ResponseWriter, r *http.Request) { g.serve(w, r, rt) })
		}
		if err != nil {
			problems = errors.Join(problems, fmt.Errorf("routes[%d] (%s): %w", i, listed.Path, err))
		}
	}
	if c := g.cfg.CORS; len(c.Origins) > 0 {
		g.cors = cors.New(cors.Options{
			AllowedOrigins: c.Origins, AllowedMethods: methods, MaxAge: int(c.MaxAge / time.Second),
			AllowedHeaders: slices.Concat(requestHeaders, slices.Collect(maps.Keys(g.cfg.Metadata))),
			ExposedHeaders: slices.Concat([]string{"WWW-Authenticate"}, replyHeaders, g.cfg.ResponseHeaders),
		})
	}
	return problems
}

// requestHeaders are those that a page of another origin may send, beside the ones in Config.Metadata.
var requestHeaders = []string{"Accept", "Authorization", "Content-Disposition", "Content-Type", idempotencyKey, lastEventID, "Traceparent", "Tracestate"}

func (g *Gateway) handle(method, path string, handler http.HandlerFunc) (err error) {
	defer func() {
		// ServeMux has no other way to report a bad or conflicting path.
		if cause := recover(); cause != nil {
			text := fmt.Sprint(cause)
			err = errors.New(strings.Join(strings.Fields(text[strings.Index(text, "\n")+1:]), " "))
		}
	}()
	if strings.HasSuffix(path, "/") {
		path += "{$}" // or it would match everything below
	}
	g.mux.HandleFunc(method+" "+path, handler)
	return nil
}

// Handler serves the routes, for a program with an HTTP server of its own.
// It serves any Host, unless Config.Hosts lists some.
func (g *Gateway) Handler() http.Handler { return g.handler(false) }

func (g *Gateway) handler(onLoopback bool) http.Handler {
	handler := http.Handler(&g.mux)
	if g.cors != nil {
		handler = g.cors.Handler(handler)
	}
	if onLoopback || len(g.cfg.Hosts) > 0 {
		handler = g.checkHost(handler)
	}
	return handler
}

func (g *Gateway) unlisted(w http.ResponseWriter, r *http.Request) {
	allowed := slices.DeleteFunc(slices.Clone(methods), func(method string) bool {
		_, pattern := g.mux.Handler(&http.Request{Method: method, URL: r.URL, Host: r.Host})
		return !strings.HasPrefix(pattern, method)
	})
	if len(allowed) == 0 {
		g.reject(w, r, newProblem(http.StatusNotFound, ""))
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	g.reject(w, r, newProblem(http.StatusMethodNotAllowed, ""))
}

// warn logs what clients can cause, at a rate that they cannot raise.
func (g *Gateway) warn(rt *route, msg string, args ...any) {
	if g.warnings.Allow() {
		g.host.Logger().Warn(msg, append([]any{"route", rt.Method + " " + rt.Path}, args...)...)
	}
}
