package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

const (
	roleVariable = "PATCHBAY_TEST_ROLE"
	patience     = time.Minute
)

// TestMain lets the test binary be the stock binary, or a service with the stock plugins.
func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "stock":
		main()
	case "service":
		app.Main(append(stock(), app.Routes(serviceRoutes))...)
	}
	leaktest.Main(m)
}

// site is a directory with a config file, in which programs run with a clean environment.
type site struct {
	t   *testing.T
	dir string
}

func newSite(t *testing.T) *site { return &site{t, t.TempDir()} }

func (s *site) write(name, text string) {
	path := filepath.Join(s.dir, name)
	require.NoError(s.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(s.t, os.WriteFile(path, []byte(text), 0o600))
}

func (s *site) command(role string, args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(s.t, err)
	cmd := exec.Command(self, args...)
	cmd.Dir = s.dir
	cmd.Env = []string{roleVariable + "=" + role, "XDG_CONFIG_HOME=" + s.dir, "XDG_DATA_HOME=" + s.dir, "GORACE=atexit_sleep_ms=0"}
	return cmd
}

// run returns a command's standard output, or its standard error if it should fail.
func (s *site) run(role string, code int, args ...string) string {
	s.t.Helper()
	var stderr bytes.Buffer
	cmd := s.command(role, args...)
	cmd.Stderr = &stderr
	out, _ := cmd.Output() // the exit code says it
	require.Equal(s.t, code, cmd.ProcessState.ExitCode(), "%v: %s%s", args, out, &stderr)
	if code != 0 {
		return stderr.String()
	}
	return string(out)
}

// daemon is a program that runs until it is signalled.
type daemon struct {
	t   *testing.T
	cmd *exec.Cmd
	log string
}

func (s *site) serve(role string, args ...string) *daemon {
	d := s.start(role, append([]string{"run"}, args...)...)
	d.await("msg=serving", 1)
	return d
}

func (s *site) start(role string, args ...string) *daemon {
	log, err := os.CreateTemp(s.dir, "log")
	require.NoError(s.t, err)
	defer log.Close()
	d := &daemon{s.t, s.command(role, args...), log.Name()}
	d.cmd.Stdout, d.cmd.Stderr = log, log
	require.NoError(s.t, d.cmd.Start())
	s.t.Cleanup(func() {
		_ = d.cmd.Process.Kill() // if the test has not stopped it
		_ = d.cmd.Wait()
		if s.t.Failed() {
			s.t.Log(d.logged())
		}
	})
	return d
}

func (d *daemon) logged() string {
	text, _ := os.ReadFile(d.log) // an empty log fails the caller
	return string(text)
}

func (d *daemon) await(text string, times int) {
	d.t.Helper()
	require.Eventually(d.t, func() bool { return strings.Count(d.logged(), text) >= times }, patience, 2*time.Millisecond, text)
}

func (d *daemon) reload(outcome string) {
	d.t.Helper()
	before := strings.Count(d.logged(), outcome)
	require.NoError(d.t, d.cmd.Process.Signal(syscall.SIGHUP))
	d.await(outcome, before+1)
}

func (d *daemon) stop() {
	d.t.Helper()
	require.NoError(d.t, d.cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(d.t, d.cmd.Wait())
}

// freeAddresses returns loopback addresses that nothing listens on.
func freeAddresses(t *testing.T, n int) (addresses []string) {
	for range n {
		addresses = append(addresses, fmt.Sprint("127.0.0.1:", patchbaytest.Port(t)))
	}
	return addresses
}
