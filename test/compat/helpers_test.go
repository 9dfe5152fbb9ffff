package compat

import (
	"flag"
	"io"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"example.com/patchbay-tests/compat/peer"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

var peers = flag.String("peers", "", "the folder with the programs "+released+" and "+current)

const (
	released, current = "released", "current"

	general  = "topic:tax"
	special  = "topic:tax,country:DE"
	patience = 30 * time.Second
)

var versions = []string{released, current}

func other(version string) string { return versions[1-slices.Index(versions, version)] }

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newServer(t *testing.T) *patchbaytest.Server {
	if *peers == "" {
		t.Skip("run .ci/compat")
	}
	t.Parallel()
	return patchbaytest.NewServer(t)
}

// host is a peer in a process of its own.
type host struct {
	client *rpc.Client
	kill   func()
}

func start(t *testing.T, s *patchbaytest.Server, version string, cfg peer.Config) host {
	t.Helper()
	cmd := exec.Command(filepath.Join(*peers, version))
	cmd.Stderr = t.Output()
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	h := host{
		client: jsonrpc.NewClient(struct {
			io.Reader
			io.WriteCloser
		}{out, in}),
		kill: sync.OnceFunc(func() {
			_ = cmd.Process.Signal(os.Kill)
			_ = cmd.Wait()
		}),
	}
	t.Cleanup(h.kill)
	cfg.URL = s.URL()
	ask[peer.None](t, h, "Start", cfg)
	return h
}

// ask calls a method of peer.Peer.
func ask[Result any](t require.TestingT, h host, method string, argument any) (result Result) {
	require.NoError(t, h.client.Call("Peer."+method, argument, &result), method)
	return result
}

func (h host) do(t require.TestingT, method string) { ask[peer.None](t, h, method, peer.None{}) }

func (h host) act(t require.TestingT, c peer.Call) peer.Outcome {
	return ask[peer.Outcome](t, h, "Act", c)
}

func (h host) notes(t require.TestingT) []string { return ask[[]string](t, h, "Notes", peer.None{}) }

func (h host) table(t require.TestingT) map[string]string {
	return ask[map[string]string](t, h, "Table", peer.None{})
}

func (h host) awaitNotes(t *testing.T, want ...string) {
	t.Helper()
	eventually(t, func(t *assert.CollectT) { assert.Subset(t, h.notes(t), want) })
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, 10*time.Millisecond)
}
