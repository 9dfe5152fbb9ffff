package embedded

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
)

var errNotRunning = errors.New("the " + description + " is not running")

// Connect opens an in-process connection to the host's account. Stop closes it.
// Under an operator, the options must hold credentials.
func (s *Server) Connect(ctx context.Context, options ...nats.Option) (*nats.Conn, error) {
	return s.dial(ctx, s.keys.host, append([]nats.Option{nats.Name(s.name)}, options...))
}

// System opens an in-process connection to the system account. Stop closes it.
func (s *Server) System(ctx context.Context) (*nats.Conn, error) {
	if s.Running() && !s.keys.system.HasCredentials() {
		return nil, errors.New("the " + description + " has no system user: its config file has an operator, or no system account")
	}
	return s.dial(ctx, s.keys.system, []nats.Option{nats.Name(s.name + "-system")})
}

func (s *Server) dial(ctx context.Context, user connect.Config, options []nats.Option) (*nats.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped != nil || !s.Running() {
		return nil, errNotRunning
	}
	nc, err := connect.Dial(ctx, user, s.log, append(options, nats.InProcessServer(s.nats))...)
	if err != nil {
		return nil, err
	}
	s.conns = append(slices.DeleteFunc(s.conns, (*nats.Conn).IsClosed), nc)
	return nc, nil
}

// NewHost returns a decorated host with a connection of its own, not yet
// started. Its name and logger default to the server's.
func (s *Server) NewHost(ctx context.Context, cfg core.Config) (*core.Host, error) {
	cfg.Name, cfg.Logger = cmp.Or(cfg.Name, s.service), cmp.Or(cfg.Logger, s.log)
	nc, err := s.Connect(ctx, nats.Name(cmp.Or(cfg.Name, s.name)))
	if err != nil {
		return nil, err
	}
	cfg.Conn = nc
	host, err := core.New(cfg)
	if err != nil {
		nc.Close()
		return nil, err
	}
	return host, s.Decorate(host)
}

// Decorate gives a host the server, a health check and connect.System.
func (s *Server) Decorate(host *core.Host) error {
	if err := core.Decorate(host, s); err != nil {
		return err
	}
	host.AddCheck(id, s.check)
	if !s.keys.system.HasCredentials() {
		return nil
	}
	return core.Decorate(host, connect.System(s.System))
}

func (s *Server) check(context.Context) error {
	switch {
	case !s.Running():
		return errNotRunning
	case s.jetStream && !s.nats.JetStreamEnabled():
		return errors.New("JetStream has shut down, as it does when its disk is full or fails")
	}
	return nil
}
