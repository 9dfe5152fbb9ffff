package embedded_test

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

const varz = "$SYS.REQ.SERVER.PING.VARZ"

func TestDefaults(t *testing.T) {
	s := start(t, embedded.Config{}, "")
	assert.Empty(t, s.URL())
	assert.Nil(t, s.NATS().Addr())
	assert.Nil(t, s.NATS().MonitorAddr())
	assert.True(t, s.NATS().JetStreamConfig().SyncAlways)

	host := hostOn(t, s, "server", addPing)
	awaitPong(t, hostOn(t, s, "caller"))
	assert.Contains(t, host.Health(t.Context()), core.Check{Name: "embedded"})

	_, err := host.Conn().Request(varz, nil, wait)
	require.ErrorIs(t, err, nats.ErrNoResponders, "the host is not in the system account")
	system, ok := core.Decoration[connect.System](host)
	require.True(t, ok)
	nc, err := system(t.Context())
	require.NoError(t, err)
	reply, err := nc.Request(varz, nil, wait)
	require.NoError(t, err)
	assert.Contains(t, string(reply.Data), s.NATS().ID())

	require.NoError(t, s.NATS().DisableJetStream())
	assert.NotContains(t, host.Health(t.Context()), core.Check{Name: "embedded"})
}

func TestStop(t *testing.T) {
	s := start(t, embedded.Config{}, "")
	nc, err := s.Connect(t.Context())
	require.NoError(t, err)
	require.NoError(t, s.Stop(t.Context()))
	assert.True(t, nc.IsClosed())
	assert.False(t, s.Running())
	_, err = s.Connect(t.Context())
	assert.ErrorContains(t, err, "not running")
}

func TestDefaultStoreLasts(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	t.Setenv("XDG_DATA_HOME", "")
	t.Chdir(t.TempDir())
	for run := range uint64(2) {
		s, err := embedded.Start(t.Context(), "orders", embedded.Config{}, quiet)
		require.NoError(t, err)
		assert.Equal(t, filepath.Join(home, ".local", "share", "patchbay", "orders"), s.StoreDir())
		ack, err := publish(t, s, 1)
		require.NoError(t, err)
		assert.Equal(t, run+1, ack.Sequence)
		require.NoError(t, s.Stop(t.Context()))
	}
	litter, err := os.ReadDir(".")
	require.NoError(t, err)
	assert.Empty(t, litter)

	_, err = embedded.Start(t.Context(), "../orders", embedded.Config{}, quiet)
	assert.ErrorContains(t, err, "set store_dir")
}

func publish(t *testing.T, s *embedded.Server, replicas int) (*jetstream.PubAck, error) {
	nc, err := s.Connect(t.Context())
	require.NoError(t, err)
	defer nc.Close()
	js, err := jetstream.New(nc)
	require.NoError(t, err)
	if _, err := js.CreateOrUpdateStream(t.Context(), jetstream.StreamConfig{Name: "orders", Replicas: replicas}); err != nil {
		return nil, err
	}
	return js.Publish(t.Context(), "orders", nil)
}

func TestStoreIsLocked(t *testing.T) {
	cfg := embedded.Config{StoreDir: core.Path(t.TempDir())}
	child, result := startChild(t, cfg.StoreDir)
	require.Equal(t, "<nil>\n", result)
	_, err := embedded.Start(t.Context(), "svc", cfg, quiet)
	require.ErrorIs(t, err, embedded.ErrLocked)
	assert.ErrorContains(t, err, string(cfg.StoreDir))

	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	start(t, cfg, "")
	_, err = embedded.Start(t.Context(), "svc", cfg, quiet)
	assert.ErrorIs(t, err, embedded.ErrLocked, "within one process too")
	_, result = startChild(t, cfg.StoreDir)
	assert.Contains(t, result, embedded.ErrLocked.Error())
}

func TestSignalsAreLeftAlone(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("there is no SIGTERM")
	}
	child, _ := startChild(t, core.Path(t.TempDir()))
	require.NoError(t, child.Process.Signal(syscall.SIGTERM))
	assert.ErrorContains(t, child.Wait(), "signal: terminated", "nats-server's handler would exit with 0")
}

func TestFailedStartUndoesItself(t *testing.T) {
	taken, store := takePort(t).Addr().String(), core.Path(t.TempDir())
	for _, text := range []string{"listen: " + taken, "cluster { listen: " + taken + " }", "http: " + taken, "leafnodes { listen: " + taken + " }"} {
		_, err := embedded.Start(t.Context(), "svc", withFile(t, embedded.Config{StoreDir: store}, text), quiet)
		assert.ErrorContains(t, err, taken, text)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	offline := withFile(t, embedded.Config{StoreDir: store}, `leafnodes { remotes: [{url: "nats://`+freeAddress(t)+`"}] }`)
	_, err := embedded.Start(ctx, "svc", offline, quiet)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.True(t, start(t, embedded.Config{StoreDir: store}, "").Running())
}

func TestSync(t *testing.T) {
	for _, tc := range []struct {
		cfg   embedded.Config
		file  string
		every time.Duration // 0 for always
	}{
		{file: "jetstream {}"},
		{file: "jetstream { sync_interval: always }"},
		{file: "jetstream { sync_interval: 3s }", every: 3 * time.Second},
		{cfg: embedded.Config{SyncInterval: time.Second}, file: "jetstream { sync_interval: always }", every: time.Second},
	} {
		got := start(t, tc.cfg, tc.file).NATS().JetStreamConfig()
		assert.Equal(t, tc.every == 0, got.SyncAlways, tc.file)
		assert.True(t, tc.every == 0 || tc.every == got.SyncInterval, tc.file)
	}
}

func TestBadSettings(t *testing.T) {
	for want, cfg := range map[string]embedded.Config{
		"need each other":    {User: "me"},
		"token cannot be":    {User: "me", Password: "pw", Token: "t"},
		"cannot be negative": {SyncInterval: -1},
		"at most 64MiB":      {MaxPayload: 1 << 32},
		`listen "here"`:      {Listen: "here"},
		`listen "70000"`:     {Listen: "70000"},
		"absent.conf":        {ConfigFile: "absent.conf"},
		"one of: $G":         {Account: "APP"},
	} {
		assert.ErrorContains(t, validate(t, cfg, ""), want)
	}
	assert.ErrorContains(t, validate(t, embedded.Config{}, "\nprot: 1"), `nats.conf:2:1: unknown field "prot"`)
	assert.ErrorContains(t, validate(t, embedded.Config{}, "websocket { port: 8080, no_tls: true, authorization { token: t } }"), "allowed_connection_types")
	assert.ErrorContains(t, validate(t, embedded.Config{Token: "t"}, "authorization { token: other }"), "cannot be combined")
}

func TestPluginUnderOpen(t *testing.T) {
	cfg := withFile(t, embedded.Config{Listen: freeAddress(t), User: "me", Password: "pw", MaxPayload: 2 << 20}, "")
	c, err := connect.Open(t.Context(), connect.Request{Name: "svc", Logger: quiet}, &cfg)
	require.NoError(t, err)
	assert.EqualValues(t, 2<<20, c.Conn.MaxPayload())

	var s *embedded.Server
	for range 2 { // as after a reload
		host, err := core.New(core.Config{Name: "svc", Conn: c.Conn})
		require.NoError(t, err)
		require.NoError(t, c.Decorate(host))
		s, err = embedded.New(host, cfg)
		require.NoError(t, err)
		assert.True(t, s.Running())
	}

	client, err := connect.Open(t.Context(), connect.Request{Client: true, Logger: quiet}, &cfg)
	require.NoError(t, err)
	assert.Equal(t, s.NATS().ID(), client.Conn.ConnectedServerId(), "a client command finds the service's port")
	require.NoError(t, client.Close(t.Context()))

	require.NoError(t, c.Close(t.Context()))
	assert.False(t, s.Running())
	_, err = connect.Open(t.Context(), connect.Request{Client: true, Logger: quiet}, &cfg)
	assert.ErrorIs(t, err, nats.ErrNoServers, "and never starts a server")
}

func TestPluginOnAnUnconnectedHost(t *testing.T) {
	store := filepath.Join(t.TempDir(), "store")
	host, err := core.New(core.Config{})
	require.NoError(t, err)
	s, err := embedded.New(host, embedded.Config{StoreDir: core.Path(store)})
	require.NoError(t, err)
	assert.False(t, s.Running())
	assert.Empty(t, s.URL()+s.StoreDir())
	assert.NoDirExists(t, store)
	assert.NoError(t, s.Stop(t.Context()))
}
