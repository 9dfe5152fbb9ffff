package connect_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

const (
	wait = 20 * time.Second
	tick = 2 * time.Millisecond
)

func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "NATS_") {
			_ = os.Unsetenv(name)
		}
	}
	leaktest.Main(m)
}

// record is a log that a test can read while it is written.
type record struct{ *os.File }

func newRecord(t *testing.T) *record {
	file := must(os.Create(filepath.Join(t.TempDir(), "log")))
	t.Cleanup(func() { _ = file.Close() })
	return &record{file}
}

func (r *record) String() string { return string(must(os.ReadFile(r.Name()))) }

func (r *record) logger() *slog.Logger { return slog.New(slog.NewTextHandler(r, nil)) }

func (r *record) await(t *testing.T, text string) {
	t.Helper()
	require.Eventually(t, func() bool { return strings.Contains(r.String(), text) }, wait, tick, "no %q in the log", text)
}

func newServer(t *testing.T, config string, options ...patchbaytest.ServerOption) *patchbaytest.Server {
	t.Helper()
	if config != "" {
		options = append([]patchbaytest.ServerOption{patchbaytest.Config(config)}, options...)
	}
	return patchbaytest.NewServer(t, append(options, patchbaytest.NoJetStream())...)
}

func dial(t *testing.T, cfg connect.Config, extra ...nats.Option) (*nats.Conn, *record) {
	t.Helper()
	log := newRecord(t)
	cfg.ReconnectWait = tick
	nc, err := connect.Dial(t.Context(), cfg, log.logger(), extra...)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc, log
}

func dialError(t *testing.T, cfg connect.Config) error {
	t.Helper()
	nc, err := connect.Dial(t.Context(), cfg, slog.New(slog.DiscardHandler))
	if err == nil {
		nc.Close()
	}
	require.Error(t, err)
	return err
}

func write(t *testing.T, file core.Path, data []byte) core.Path {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(string(file)), 0o700))
	require.NoError(t, os.WriteFile(string(file), data, 0o600))
	return file
}

func tempFile(t *testing.T, data []byte) core.Path {
	t.Helper()
	return write(t, core.Path(filepath.Join(t.TempDir(), "file")), data)
}

// fromWindows returns text as an editor there might save it.
func fromWindows(text []byte) []byte {
	return []byte("\ufeff" + strings.ReplaceAll(string(text), "\n", " \r\n\r\n"))
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// deadURL names a port that nothing listens on.
func deadURL(t *testing.T) string {
	t.Helper()
	return fmt.Sprint("nats://127.0.0.1:", patchbaytest.Port(t))
}
