package natscontext_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	natscontext "github.com/patchbay-go/patchbay/plugins/context"
)

func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "NATS_") {
			_ = os.Unsetenv(name)
		}
	}
	leaktest.Main(m)
}

// newStore gives the test a CLI directory of its own, with the given files.
func newStore(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", dir)
	for name, text := range files {
		write(t, filepath.Join(dir, "nats", name), text)
	}
	return dir
}

func write(t *testing.T, file, text string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	return file
}

func loadText(t *testing.T, text string) (*natscontext.Context, error) {
	t.Helper()
	return natscontext.Load(write(t, filepath.Join(t.TempDir(), "c.json"), text))
}

func open(t *testing.T, name string) *connect.Connection {
	t.Helper()
	c, err := natscontext.Connect(t.Context(), name)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close(context.Background())) })
	return c
}
