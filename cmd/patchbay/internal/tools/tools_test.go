package tools

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/app"
)

const roleVariable = "PATCHBAY_TEST_ROLE"

// TestMain lets the test binary be a program with the commands.
func TestMain(m *testing.M) {
	if os.Getenv(roleVariable) != "" {
		app.Main(app.Commands(Commands...))
	}
	m.Run()
}

// run returns a program's output and messages, and requires that it succeeds or fails.
func run(t *testing.T, dir string, succeeds bool, program string, args ...string) string {
	t.Helper()
	if program == "patchbay" {
		var err error
		program, err = os.Executable()
		require.NoError(t, err)
	}
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), roleVariable+"=tools", "PATCHBAY_SOURCE=", "PATCHBAY_CONFIG=", "GOWORK=off", "XDG_DATA_HOME="+dir)
	out, err := cmd.CombinedOutput()
	require.Equal(t, succeeds, err == nil, "%v: %s", err, out)
	return string(out)
}

func TestPatchbayFromAGitURL(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("needs git")
	}
	repository := workspace{t.TempDir(), t.Output()}
	require.NoError(t, repository.write("go.mod", []byte("module "+toolkit+"\n")))
	for _, args := range [][]string{{"init"}, {"add", "."}, {"commit", "-m", "first"}, {"tag", "one"}} {
		run(t, repository.dir, true, "git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
	}
	var progress bytes.Buffer
	w := workspace{t.TempDir(), &progress}
	require.NoError(t, w.initModule(t.Context(), "example.com/a", "file://"+filepath.ToSlash(repository.dir)+"#one"), &progress)
	assert.Equal(t, "./"+cloned+"\n", run(t, w.dir, true, "go", "list", "-m", "-f", "{{.Replace.Path}}", toolkit))
	assert.NoDirExists(t, filepath.Join(w.dir, cloned, ".git"))
	assert.Equal(t, "https://****@example.com/a", withoutCredentials("https://bob:secret@example.com/a"))
}

func TestAWrongUseLeavesNothing(t *testing.T) {
	t.Parallel()
	dir, other := t.TempDir(), workspace{dir: t.TempDir()}
	require.NoError(t, other.write("go.mod", []byte("module example.com/other\n")))
	for want, args := range map[string][]string{
		"must be a letter":                 {"new", "service", `a"b`},
		"malformed import path":            {"new", "plugin", "a", "--module", "a b"},
		"example.com/other, not Patchbay":  {"new", "service", "a", "--patchbay", other.dir},
		"is not the folder of a Go module": {"build", "--with", "example.com/a=nowhere"},
		"has no package example.com/a":     {"build", "--with", "example.com/a=" + other.dir},
		"leading dash":                     {"build", "--with=-x@v1"},
		"is a folder":                      {"build", "--output", "."},
	} {
		assert.Contains(t, run(t, dir, false, "patchbay", args...), want)
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}
