// Package tools_test follows a new user through the commands new and build. It links six programs, so it is not among the quick tests.
package tools_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var patchbay string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "tools")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	patchbay = filepath.Join(dir, "patchbay.exe")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", patchbay, "./cmd/patchbay")
	build.Dir = "../.."
	if out, err := build.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v: %s", err, out))
	}
	m.Run()
}

// run returns a program's output and messages, and requires that it succeeds or fails.
func run(t *testing.T, dir string, succeeds bool, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATCHBAY_SOURCE=", "PATCHBAY_CONFIG=", "GOWORK=off", "XDG_DATA_HOME="+dir)
	out, err := cmd.CombinedOutput()
	require.Equal(t, succeeds, err == nil, "%v: %s", err, out)
	return string(out)
}

func TestANewServicePassesItsTest(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	assert.Contains(t, run(t, dir, true, patchbay, "new", "service", "my-shop"), "cd my-shop")
	assert.Contains(t, run(t, dir, false, patchbay, "new", "service", "my-shop"), "exists already")
	dir = filepath.Join(dir, "my-shop")
	assert.Regexp(t, `ok\s+example.com/my-shop`, run(t, dir, true, "go", "test", "./..."))
	assert.Contains(t, run(t, dir, true, "go", "run", ".", "validate", "--json", "--config", "patchbay.yaml"), `"name":"my-shop","routes":1`)
	assert.FileExists(t, filepath.Join(dir, ".gitignore"))
}

func TestANewPluginPassesItsTestAndBuildsIntoABinary(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "a b@c")
	require.NoError(t, os.Mkdir(dir, 0o700))
	run(t, dir, true, patchbay, "new", "plugin", "slow-log", "--module", "example.org/slow/v2")
	assert.Regexp(t, `ok\s+example.org/slow/v2`, run(t, filepath.Join(dir, "slow-log"), true, "go", "test", "."))
	schema, err := os.ReadFile(filepath.Join(dir, "slow-log", "patchbay.schema.json"))
	require.NoError(t, err)
	assert.Contains(t, string(schema), `"slow-log"`)

	assert.Contains(t, run(t, dir, true, patchbay, "build", "--with", "example.org/slow/v2=slow-log", "--output", "custom.exe"), "+ go build")
	assert.Contains(t, run(t, dir, true, filepath.Join(dir, "custom.exe"), "validate", "--json", "--config", "slow-log/patchbay.yaml"),
		`"plugins":["context","embedded","slow-log"]`)
}
