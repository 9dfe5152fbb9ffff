package patchbaytest

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
)

// Server is a running NATS server with JetStream. It has the methods of nats-server's
// own type, which is in the field Server.
//
// Under BinaryVariable that field is nil, and of its methods only these work: ID, Name,
// ClusterName, ClientURL, GatewayAddr, StoreDir, Varz, NumClients, NumRoutes, NumLeafNodes,
// NumOutboundGateways, JetStreamIsLeader, JetStreamIsStreamLeader, JetStreamClusterPeers,
// Running, Shutdown, LameDuckShutdown, WaitForShutdown, and InProcessConn, which then
// dials the server. See NeedsGoAPI.
type Server struct {
	node
	library
	t       testing.TB
	options []ServerOption
	opts    *server.Options
	store   string
}

// node is what a server can do whether it runs as a library or as a program.
type node interface {
	ID() string
	Name() string
	ClusterName() string
	ClientURL() string
	InProcessConn() (net.Conn, error)
	GatewayAddr() *net.TCPAddr
	StoreDir() string
	Varz(*server.VarzOptions) (*server.Varz, error)
	NumClients() int
	NumRoutes() int
	NumLeafNodes() int
	NumOutboundGateways() int
	JetStreamIsLeader() bool
	JetStreamIsStreamLeader(account, stream string) bool
	JetStreamClusterPeers() []string
	Running() bool
	Shutdown()
	LameDuckShutdown()
	WaitForShutdown()
}

// library embeds the server one level deeper than node, whose methods therefore win.
type library struct{ *server.Server }

// ServerOption changes a server before it starts.
type ServerOption func(testing.TB, *server.Options)

// Config applies text in the format of nats-server's config file.
func Config(text string) ServerOption {
	return func(t testing.TB, opts *server.Options) {
		t.Helper()
		file := filepath.Join(t.TempDir(), "nats.conf")
		must(t, "writing the server's config", os.WriteFile(file, []byte(text), 0o600))
		must(t, "reading the server's config", opts.ProcessConfigFile(file))
	}
}

// Options lets change set any of the server's options.
func Options(change func(*server.Options)) ServerOption {
	return func(_ testing.TB, opts *server.Options) { change(opts) }
}

// NewServer starts a server on a free port.
func NewServer(t testing.TB, options ...ServerOption) *Server {
	t.Helper()
	s := &Server{t: t, options: options, store: t.TempDir()}
	t.Cleanup(s.Stop)
	s.Restart()
	return s
}

// Stop shuts the server down and waits for it.
func (s *Server) Stop() {
	if s.node != nil {
		s.Shutdown()
		s.WaitForShutdown()
	}
}

// Restart stops the server if it runs, and starts it on the same ports and store.
func (s *Server) Restart() {
	s.t.Helper()
	var err error
	// A child process holds its parent's closed listeners between fork and exec.
	for range 5 {
		s.Stop()
		if err = s.start(); err == nil || !strings.Contains(err.Error(), syscall.EADDRINUSE.Error()) {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	must(s.t, "starting the server", err)
}

func (s *Server) start() error {
	opts := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true, JetStream: true, StoreDir: s.store}
	config := configFile{}
	for _, option := range s.options {
		before := *opts
		if option(s.t, opts); usesBinary() {
			config.follow(s.t, before, *opts)
		}
	}
	if usesBinary() {
		opts.HTTPPort = server.RANDOM_PORT
	}
	for i, port := range ports(opts) {
		if s.opts != nil {
			*port = *ports(s.opts)[i]
		} else if *port == server.RANDOM_PORT {
			*port = Port(s.t)
		}
	}
	s.opts = opts
	if !usesBinary() {
		return s.startLibrary()
	}
	started, err := startProcess(s.t, config, opts)
	if err == nil {
		s.node = started
	}
	return err
}

func (s *Server) startLibrary() error {
	created, err := server.NewServer(s.opts)
	if err != nil {
		return err
	}
	s.node, s.Server = created, created
	failed := make(failures, 1)
	s.SetLogger(failed, false, false)
	s.Start()
	waitFor(s.t, "the server to be ready", func() bool { return len(failed) > 0 || s.ReadyForConnections(time.Millisecond) })
	if len(failed) > 0 {
		return <-failed
	}
	return nil
}

func ports(o *server.Options) []*int {
	return []*int{&o.Port, &o.Cluster.Port, &o.LeafNode.Port, &o.Websocket.Port, &o.Gateway.Port, &o.HTTPPort}
}

// URL returns the address for clients.
func (s *Server) URL() string { return s.ClientURL() }

// Connect opens a connection that reconnects quickly and for ever.
func (s *Server) Connect(t testing.TB, options ...nats.Option) *nats.Conn {
	t.Helper()
	return connect(t, s.URL(), options)
}

func connect(t testing.TB, url string, options []nats.Option) *nats.Conn {
	t.Helper()
	defaults := []nats.Option{
		nats.MaxReconnects(-1), nats.ReconnectWait(20 * time.Millisecond), nats.ReconnectJitter(0, 0), nats.Timeout(patience),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}
	nc, err := nats.Connect(url, append(defaults, options...)...)
	must(t, "connecting", err)
	t.Cleanup(nc.Close)
	return nc
}

// Host returns a started host of the named service, with a connection of its own.
func (s *Server) Host(t testing.TB, name string, setup ...Setup) *core.Host {
	t.Helper()
	return Start(t, core.Config{Name: name, Conn: s.Connect(t)}, setup...)
}
