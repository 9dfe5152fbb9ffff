package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxHeader = 32 << 10
	idleTime  = 2 * time.Minute
	// lingerTime is how long a stopping gateway waits for requests on open connections.
	lingerTime = 500 * time.Millisecond
	// streamGrace is how long it lets streams run on.
	streamGrace = 5 * time.Second
)

// server is the gateway's own socket.
type server struct {
	http     http.Server
	tls      *tls.Config // nil for HTTP
	listener atomic.Pointer[net.Listener]
	serving  sync.WaitGroup
	conns    atomic.Int64
	closing  atomic.Bool
}

// Addr returns where the gateway listens, as host:port, or "" if it does not.
func (g *Gateway) Addr() string {
	if l := g.server.listener.Load(); l != nil {
		return (*l).Addr().String()
	}
	return ""
}

func (c *Config) loadTLS() (*tls.Config, error) {
	chain, chainErr := os.ReadFile(string(c.CertFile))
	key, keyErr := os.ReadFile(string(c.KeyFile))
	if err := errors.Join(chainErr, keyErr); err != nil {
		return nil, fmt.Errorf("cert_file and key_file: %w", err)
	}
	cert, err := tls.X509KeyPair(withoutBOM(chain), withoutBOM(key))
	if err != nil {
		return nil, fmt.Errorf("loading %s and %s: %w", c.CertFile, c.KeyFile, err)
	}
	return &tls.Config{Certificates: []tls.Certificate{cert}}, nil
}

func (g *Gateway) open(context.Context) error {
	var reporting sync.WaitGroup
	reporting.Go(g.reportUnserved)
	g.cleanups = append(g.cleanups, reporting.Wait)
	err := g.followStores()
	if err == nil && g.cfg.Address != Off {
		err = g.listen()
	}
	if err != nil {
		g.endBackground()
	}
	return err
}

// endBackground ends the feeds and all else that open started, apart from the socket.
func (g *Gateway) endBackground() {
	g.endFeeds()
	for _, cleanup := range g.cleanups {
		cleanup()
	}
}

func (g *Gateway) listen() error {
	listener, err := g.host.Listen(g.cfg.Address)
	if err != nil {
		return err
	}
	s, handler, log := &g.server, g.handler(isLoopback(hostName(listener.Addr().String()))), g.host.Logger()
	s.http = http.Server{
		ReadHeaderTimeout: g.cfg.IOTimeout, ReadTimeout: g.cfg.IOTimeout, IdleTimeout: idleTime, MaxHeaderBytes: maxHeader,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn), ConnState: s.count,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if s.closing.Load() {
				w.Header().Set("Connection", "close")
			}
			handler.ServeHTTP(w, r)
		}),
	}
	serve := s.http.Serve
	if s.tls != nil {
		s.http.TLSConfig = s.tls
		serve = func(l net.Listener) error { return s.http.ServeTLS(l, "", "") }
	}
	s.listener.Store(&listener)
	s.serving.Go(func() {
		if err := serve(listener); !s.closing.Load() {
			log.Error("the gateway stopped listening", "error", err)
		}
	})
	log.Info("gateway listening", "address", g.Addr(), "routes", len(g.routes))
	return nil
}

func (s *server) count(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.conns.Add(1)
	case http.StateClosed, http.StateHijacked:
		s.conns.Add(-1)
	}
}

// withinHalf shortens a wait so that it leaves half of the context's time for what follows.
func withinHalf(ctx context.Context, wait time.Duration) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(wait, time.Until(deadline)/2)
	}
	return wait
}

func (g *Gateway) close(ctx context.Context) error {
	if g.cfg.StopDelay > 0 {
		select {
		case <-time.After(withinHalf(ctx, g.cfg.StopDelay)):
		case <-ctx.Done():
		}
	}
	grace := withinHalf(ctx, streamGrace)
	defer g.endBackground()
	defer g.endStreams()
	defer time.AfterFunc(grace, g.endStreams).Stop()
	s := &g.server
	listener := s.listener.Load()
	if listener == nil {
		return nil
	}
	s.closing.Store(true)
	err := (*listener).Close()
	s.serving.Wait()
	g.endFeeds() // their viewers connect again: in a reload, to the next host
	// Shutdown drops a request that is on its way over an open connection. Lingering
	// answers it, and tells its client to connect anew: in a reload, to the next host.
	for end := time.Now().Add(min(lingerTime, grace)); s.conns.Load() > 0 && time.Now().Before(end); {
		time.Sleep(5 * time.Millisecond)
	}
	if late := s.http.Shutdown(ctx); late != nil {
		return errors.Join(err, fmt.Errorf("abandoned open requests: %w", late), s.http.Close())
	}
	return err
}
