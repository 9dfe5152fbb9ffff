package embedded_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

const (
	wait       = 20 * time.Second
	tick       = 5 * time.Millisecond
	childStore = "EMBEDDED_TEST_CHILD_STORE"
)

var quiet = slog.New(slog.DiscardHandler)

func TestMain(m *testing.M) {
	if store := os.Getenv(childStore); store != "" {
		_, err := embedded.Start(context.Background(), "child", embedded.Config{StoreDir: core.Path(store)}, quiet)
		fmt.Println(err)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	leaktest.Main(m)
}

// startChild runs a server in another process, and returns how its start went.
func startChild(t *testing.T, store core.Path) (*exec.Cmd, string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), childStore+"="+string(store))
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	return cmd, line
}

// withFile adds a store, and a config file unless text is empty.
func withFile(t *testing.T, cfg embedded.Config, text string) embedded.Config {
	t.Helper()
	if cfg.StoreDir == "" {
		cfg.StoreDir = core.Path(t.TempDir())
	}
	if text != "" {
		cfg.ConfigFile = core.Path(filepath.Join(t.TempDir(), "nats.conf"))
		require.NoError(t, os.WriteFile(string(cfg.ConfigFile), []byte(text), 0o600))
	}
	return cfg
}

func start(t *testing.T, cfg embedded.Config, text string) *embedded.Server {
	t.Helper()
	s, err := embedded.Start(t.Context(), "svc", withFile(t, cfg, text), patchbaytest.Logger(t))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Stop(context.Background())) })
	return s
}

// validate checks settings as the command validate does, which opens no port.
func validate(t *testing.T, cfg embedded.Config, text string) error {
	t.Helper()
	host, err := core.New(core.Config{Name: "svc"})
	require.NoError(t, err)
	_, err = embedded.New(host, withFile(t, cfg, text))
	return err
}

var ping = core.Define[struct{}, string]("topic:ping")

func addPing(host *core.Host) error {
	_, err := ping.Add(host, func(context.Context, struct{}) (string, error) { return "pong", nil })
	return err
}

func hostOn(t *testing.T, s *embedded.Server, name string, setup ...patchbaytest.Setup) *core.Host {
	t.Helper()
	nc, err := s.Connect(t.Context())
	require.NoError(t, err)
	return patchbaytest.Start(t, core.Config{Name: name, Conn: nc}, append(setup, s.Decorate)...)
}

// awaitPong allows for interest on its way between servers.
func awaitPong(t *testing.T, caller *core.Host) {
	t.Helper()
	require.Eventually(t, func() bool {
		got, err := ping.Act(t.Context(), caller, struct{}{})
		return err == nil && got == "pong"
	}, wait, tick)
}

func takePort(t *testing.T) net.Listener {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func freeAddress(t *testing.T) string {
	t.Helper()
	return fmt.Sprint("127.0.0.1:", patchbaytest.Port(t))
}
