package tools

import (
	"archive/zip"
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
	if _, err := exec.LookPath("git"); err != nil && os.Getenv("PATCHBAY_REQUIRE_TOOLS") != "1" {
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

// publish adds a version of a module to a GOPROXY that is a folder.
func publish(t *testing.T, proxy workspace, module, version string, files map[string]string) {
	t.Helper()
	files["go.mod"] = "module " + module + "\n\ngo 1.21\n"
	var archive bytes.Buffer
	packer := zip.NewWriter(&archive)
	for name, text := range files {
		file, err := packer.Create(module + "@" + version + "/" + name)
		require.NoError(t, err)
		_, err = file.Write([]byte(text))
		require.NoError(t, err)
	}
	require.NoError(t, packer.Close())
	folder := module + "/@v/"
	versions, _ := os.ReadFile(filepath.Join(proxy.dir, folder, "list")) // the first version finds none
	require.NoError(t, proxy.write(folder+"list", append(versions, version+"\n"...)))
	require.NoError(t, proxy.write(folder+version+".info", []byte(`{"Version":"`+version+`"}`)))
	require.NoError(t, proxy.write(folder+version+".mod", []byte(files["go.mod"])))
	require.NoError(t, proxy.write(folder+version+".zip", archive.Bytes()))
}

func TestBuildWithPublishedVersions(t *testing.T) {
	proxy, dir := workspace{dir: t.TempDir()}, t.TempDir()
	// This stand-in for Patchbay builds in a moment, and prints the plugins that it is given.
	publish(t, proxy, toolkit, "v1.0.0", map[string]string{
		"app/app.go":           "package app\nfunc Available(s string) string { return s }\nfunc Main(all ...string) { for _, s := range all { print(s, `;`) } }",
		"standard/standard.go": "package standard\nfunc Plugins() string { return `stock` }",
	})
	for _, name := range []string{"pinned", "latest"} {
		for _, version := range []string{"v1.0.0", "v1.1.0"} {
			publish(t, proxy, "example.com/"+name, version, map[string]string{"sub/sub.go": "package sub\nvar Plugin = `" + name + " " + version + "`"})
		}
	}
	t.Setenv("GOPROXY", "file://"+filepath.ToSlash(proxy.dir))
	t.Setenv("GONOPROXY", "none")
	t.Setenv("GOSUMDB", "off")
	t.Setenv("GOMODCACHE", t.TempDir())
	t.Setenv("GOFLAGS", "-modcacherw") // so that the test can delete that cache

	build := []string{"build", "--patchbay", "v1.0.0", "--output", "custom.exe", "--with", "example.com/latest/sub", "--with"}
	assert.Contains(t, run(t, dir, false, "patchbay", append(build, "example.com/pinned/sub@v1.9.0")...), "v1.9.0")
	assert.NoFileExists(t, filepath.Join(dir, "custom.exe"))
	run(t, dir, true, "patchbay", append(build, "example.com/pinned/sub@v1.0.0")...)
	assert.Equal(t, "stock;latest v1.1.0;pinned v1.0.0;", run(t, dir, true, filepath.Join(dir, "custom.exe")))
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
