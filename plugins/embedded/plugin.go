package embedded

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strconv"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
)

const (
	id          = "embedded"
	description = "embedded server"
)

// Plugin gives a program its own server when it has no URL and no named context.
var Plugin = core.Plugin[Config, *Server]{
	ID:      id,
	Summary: "Run nats-server with JetStream in this process when no other server is given",
	New:     New,
}

// New returns the server that the host is connected to. A host takes its
// connection before its plugins, so New starts none: Start and connect.Open do.
// On any other host it checks the settings and returns a Server that is not Running.
func New(host *core.Host, cfg Config) (*Server, error) {
	if s, ok := From(host); ok {
		// A reload starts a new host on the same server.
		return s, host.Hook(core.Hook{Name: id, Open: func(context.Context) error {
			if s.cfg.ConfigFile == "" {
				return nil
			}
			return s.RenewCertificates()
		}})
	}
	if host.Conn() == nil {
		if _, err := build(host.Name(), cfg, host.Logger()); err != nil {
			return nil, err
		}
	} else if cfg != (Config{}) {
		host.Logger().Warn("the embedded server is configured but not started, because a URL or context is given")
	}
	idle := &Server{}
	return idle, core.Decorate(host, idle)
}

// From returns the host's server.
func From(host *core.Host) (*Server, bool) { return core.Decoration[*Server](host) }

// Supply implements connect.Source. A service is offered a server, and a
// client command the port of the one that these settings describe.
func (c Config) Supply(_ context.Context, req connect.Request) (*connect.Supply, error) {
	if req.Config.URL != "" || req.Context != "" {
		return nil, nil
	}
	supply := &connect.Supply{Rank: connect.Own, Description: description, Config: req.Config}
	if !req.Client {
		supply.Err = c.offerServer(supply, req)
	} else if supply.Err = c.offerPort(&supply.Config); supply.Err == nil && supply.Config.URL == "" {
		return nil, nil
	}
	return supply, nil
}

func (c Config) offerServer(supply *connect.Supply, req connect.Request) error {
	s, err := build(req.Name, c, req.Logger)
	if err != nil {
		return err
	}
	cfg := &supply.Config
	cfg.TLS, cfg.SocksProxy = connect.TLS{}, ""
	if own := s.keys.host; own.HasCredentials() {
		cfg.User, cfg.Password, cfg.Token, cfg.NKey, cfg.Creds, cfg.JWT, cfg.Seed = own.User, own.Password, "", "", "", "", own.Seed
	} else if !cfg.HasCredentials() {
		return errors.New("config_file has an operator, so the host needs nats.creds")
	}
	supply.Options = []nats.Option{nats.InProcessServer(s.nats)}
	supply.Start, supply.Decorate, supply.Close = s.start, s.Decorate, s.Stop
	return nil
}

// offerPort leaves cfg alone unless the port is known beforehand.
func (c Config) offerPort(cfg *connect.Config) error {
	o, err := c.options()
	if err != nil || o.DontListen || o.Port == server.RANDOM_PORT {
		return err
	}
	if o.Host == "" || net.ParseIP(o.Host).IsUnspecified() {
		o.Host = loopback
	}
	cfg.URL = "nats://" + net.JoinHostPort(o.Host, strconv.Itoa(cmp.Or(o.Port, server.DEFAULT_PORT)))
	if !cfg.HasCredentials() {
		cfg.User, cfg.Password, cfg.Token = c.User, c.Password, c.Token
	}
	return nil
}
