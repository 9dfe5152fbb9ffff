package app

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/control"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/admin"
)

func TestTheAdminSocketSteersARunningProgram(t *testing.T) {
	dir, err := os.MkdirTemp("", "run") // t.TempDir is too long for a socket
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	t.Setenv("XDG_RUNTIME_DIR", dir)
	running, finish, hosts := make(chan struct{}), make(chan struct{}), make(chan *core.Host, 5)
	r := newRig(t, []Option{Plugins(admin.Plugin), Routes(func(host *core.Host) error {
		hosts <- host
		_, err := host.Add("topic:slow", func(context.Context, *core.Request) (any, error) {
			close(running)
			<-finish
			return nil, nil
		})
		return err
	})})
	ask := func(code int, args ...string) string {
		t.Helper()
		return execute(t, []Option{Name("svc"), Available(admin.Plugin)}, append([]string{"admin"}, args...)...).exits(code)
	}
	result := make(chan error, 1)
	go func() { result <- r.caller.Act(t.Context(), "topic:slow", nil, nil, core.Timeout(patience)) }()
	<-running
	assert.Regexp(t, `\ntopic:slow +act +\d`, ask(0, "calls"))

	assert.Equal(t, "info\n", ask(0, "level"))
	assert.Equal(t, "debug\n", ask(0, "level", "debug"))
	assert.Contains(t, ask(1, "level", "loud"), "must be debug")
	assert.Len(t, hosts, 1, "changing the level rebuilds nothing")

	writeFile(t, r.path, r.config("wrod: two"))
	assert.Contains(t, ask(1, "reload"), `unknown key "wrod"`)
	writeFile(t, r.path, r.config("word: two, key: hunter2")+"weight: 5")
	assert.Equal(t, "reloaded; changed: plugins.greet.key, plugins.greet.word, weight\n", ask(0, "reload"), "it does not wait for the slow call")
	assert.Contains(t, ask(0, "config", "--json"), `"greet":{"key":"****","word":"two"}`)
	assert.Equal(t, "info\n", ask(0, "level"))
	close(finish)
	require.NoError(t, <-result)
	program, _ := control.From(<-hosts)
	done, refused := program.Reloads()
	assert.Equal(t, [2]int64{1, 1}, [2]int64{done, refused})

	for _, name := range []string{"cpu", "heap"} {
		file := filepath.Join(dir, name)
		ask(0, "profile", name, "--for", "10ms", "--output", file)
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.Equal(t, "\x1f\x8b", string(data[:2]), "a profile is gzipped")
	}
	assert.Contains(t, ask(1, "profile", "nope"), "no profile")
	r.interrupt()
	r.exits(0)
	assert.Contains(t, ask(1, "calls"), "is the program running")
}
