package admin_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/admin"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// socketPath is short, unlike a path in t.TempDir.
func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "admin")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	return filepath.Join(dir, "a.sock")
}

func start(t *testing.T, path string) (*core.Host, error) {
	host, err := core.New(core.Config{Name: "svc", Logger: patchbaytest.Logger(t)})
	require.NoError(t, err)
	_, err = admin.New(host, admin.Config{Socket: core.Path(path)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, host.Stop(context.Background())) })
	return host, host.Start(t.Context())
}

func TestTheSocketIsPrivateAndTakesOverOnlyFromTheDead(t *testing.T) {
	path := socketPath(t)
	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	dead.SetUnlinkOnClose(false)
	require.NoError(t, dead.Close())

	host, err := start(t, path)
	require.NoError(t, err)
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode().Perm())
	_, err = start(t, path)
	require.ErrorContains(t, err, "is in use")
	require.NoError(t, host.Stop(t.Context()))
	assert.NoFileExists(t, path)

	require.NoError(t, os.WriteFile(path, []byte("mine"), 0o600))
	_, err = start(t, path)
	require.ErrorContains(t, err, "is in use")
	assert.FileExists(t, path)

	require.NoError(t, os.Chmod(filepath.Dir(path), 0o755))
	_, err = start(t, path+"2")
	require.ErrorContains(t, err, "other users can enter")
}

func TestCallsAreListedWhileTheyRun(t *testing.T) {
	host, err := start(t, socketPath(t))
	require.NoError(t, err)
	a, _ := admin.From(host)
	_, err = host.Add("topic:look", func(context.Context, *core.Request) (any, error) { return a.Calls(), nil })
	require.NoError(t, err)
	var calls []admin.Call
	require.NoError(t, host.Act(t.Context(), "topic:look", nil, &calls))
	require.Len(t, calls, 1)
	assert.Equal(t, "topic:look", calls[0].Pattern)
	assert.True(t, calls[0].Deadline.After(calls[0].Started))
	assert.Empty(t, a.Calls())
}
