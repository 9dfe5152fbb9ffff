package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// ErrLocked means that another server is using the store.
var ErrLocked = errors.New("another server is using the store")

// Server is a NATS server in this process. It runs once.
type Server struct {
	service, name string // as given, and with its default
	log           *slog.Logger
	nats          *server.Server // nil if the program uses another server
	opts          *server.Options
	cfg           Config
	keys          keys
	lock          *flock.Flock // nil without JetStream

	jetStream bool
	linkWait  time.Duration

	mu       sync.Mutex
	inEffect *server.Options // opts, with renewed certificates
	conns    []*nats.Conn
	stopped  chan struct{} // nil until Stop
	stopErr  error
}

// Start starts a server for the named service and waits until it is ready. The
// name picks the default store. log defaults to slog.Default().
func Start(ctx context.Context, name string, cfg Config, log *slog.Logger) (*Server, error) {
	s, err := build(name, cfg, log)
	if err == nil {
		err = s.start(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", description, err)
	}
	return s, nil
}

// build checks the settings and makes a server that holds nothing yet.
func build(name string, cfg Config, log *slog.Logger) (*Server, error) {
	o, err := cfg.options()
	if err != nil {
		return nil, err
	}
	s := &Server{
		service: name, name: cmp.Or(name, filepath.Base(os.Args[0])), log: cmp.Or(log, slog.Default()), cfg: cfg, opts: o, inEffect: o,
		jetStream: o.JetStream, linkWait: cmp.Or(cfg.LinkWait, 5*time.Second),
	}
	if s.keys, err = cfg.admit(o); err != nil {
		return nil, err
	}
	if o.JetStream && o.StoreDir == "" {
		if o.StoreDir, err = defaultStore(s.name); err != nil {
			return nil, err
		}
	}
	if s.nats, err = server.NewServer(o); err != nil {
		return nil, err
	}
	return s, checkExposure(o)
}

// start undoes its work if it fails.
func (s *Server) start(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := s.lockStore(); err != nil {
		return err
	}
	fatal := make(chan error, 1)
	s.nats.SetLoggerV2(logger{s.log.With("component", "nats-server"), fatal}, s.opts.Debug, false, false)
	s.nats.Start()
	err := await(ctx, fatal, func() bool { return s.nats.ReadyForConnections(time.Millisecond) })
	if err == nil {
		err = s.awaitLinks(ctx, fatal)
	}
	if err != nil {
		return errors.Join(err, s.Stop(context.WithoutCancel(ctx)))
	}
	s.log.Info("started the embedded NATS server", "listen", cmp.Or(s.URL(), "no port"), "store", cmp.Or(s.StoreDir(), "none"))
	return nil
}

// lockStore does what nats-server does not: two servers on one store both acknowledge writes, and lose some.
func (s *Server) lockStore() error {
	dir := s.StoreDir()
	if dir == "" {
		return nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("store_dir: %w", err)
	}
	lock := flock.New(filepath.Join(dir, "patchbay.lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return fmt.Errorf("locking the store: %w", err)
	}
	if !locked {
		return fmt.Errorf("%w %s: stop it, or give this one its own store_dir", ErrLocked, dir)
	}
	s.lock = lock
	return nil
}

// awaitLinks gives a leaf node or a cluster's member time to join, so that its
// first calls get through. It must also be able to start while its peers are down.
func (s *Server) awaitLinks(ctx context.Context, fatal <-chan error) error {
	wait, cancel := context.WithTimeout(ctx, s.linkWait)
	defer cancel()
	err := await(wait, fatal, func() bool {
		return s.nats.NumLeafNodes() >= len(s.opts.LeafNode.Remotes) &&
			(len(s.opts.Routes) == 0 || s.nats.NumRoutes() > 0) &&
			(!s.nats.JetStreamIsClustered() || s.nats.JetStreamIsCurrent())
	})
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		s.log.Warn("the embedded NATS server has not reached all its peers, and keeps trying")
		return nil
	}
	return err
}

func await(ctx context.Context, fatal <-chan error, done func() bool) error {
	for len(fatal) > 0 || !done() {
		select {
		case err := <-fatal:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(2 * time.Millisecond):
		}
	}
	return nil
}

// Stop closes the connections that the server handed out, shuts it down and
// unlocks the store. Stop the hosts first. If ctx ends, the shutdown goes on
// in the background. Calling it twice is harmless.
func (s *Server) Stop(ctx context.Context) error {
	s.mu.Lock()
	if s.stopped == nil {
		s.stopped = make(chan struct{})
		go s.shutDown(s.conns)
	}
	s.mu.Unlock()
	select {
	case <-s.stopped:
		return s.stopErr
	case <-ctx.Done():
		return fmt.Errorf("stopping the %s: %w", description, ctx.Err())
	}
}

func (s *Server) shutDown(conns []*nats.Conn) {
	defer close(s.stopped)
	for _, nc := range conns {
		_ = nc.FlushTimeout(time.Second) // its owner may have closed it
		nc.Close()
	}
	if s.nats != nil {
		s.nats.Shutdown()
		s.nats.WaitForShutdown()
	}
	if s.lock != nil {
		s.stopErr = s.lock.Unlock()
	}
}

// Running reports whether the server runs. It is false for a program that was given another.
func (s *Server) Running() bool { return s.nats != nil && s.nats.Running() }

// URL returns the address for other processes, or "" if no port is open.
func (s *Server) URL() string {
	if !s.Running() || s.opts.DontListen {
		return ""
	}
	return s.nats.ClientURL()
}

// StoreDir returns the directory of JetStream's data, or "" without JetStream.
func (s *Server) StoreDir() string {
	if !s.jetStream {
		return ""
	}
	return s.opts.StoreDir
}

// NATS returns the server itself, or nil for a program that was given another.
// Its Reload would drop the process's own users.
func (s *Server) NATS() *server.Server { return s.nats }
