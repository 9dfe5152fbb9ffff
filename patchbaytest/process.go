package patchbaytest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// process is a server that runs as a program. It is asked through its monitoring port.
type process struct {
	opts     *server.Options
	cmd      *exec.Cmd
	exited   chan struct{}
	identity server.Varz
}

var monitor = &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}

func startProcess(t testing.TB, config configFile, opts *server.Options) (*process, error) {
	t.Helper()
	text, err := config.text(opts)
	must(t, "encoding the server's config", err)
	file := filepath.Join(t.TempDir(), "nats.conf")
	must(t, "writing the server's config", os.WriteFile(file, text, 0o600))

	var log bytes.Buffer
	p := &process{opts: opts, exited: make(chan struct{})}
	p.cmd = exec.Command(os.Getenv(BinaryVariable), "-c", file) //nolint:gosec // the user names the program
	p.cmd.Stderr, p.cmd.SysProcAttr = &log, dieWithParent()
	must(t, "running "+BinaryVariable, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait()
	}()
	for deadline := time.Now().Add(patience); p.Running(); time.Sleep(5 * time.Millisecond) {
		if p.get("/healthz?js-enabled-only=true", new(struct{})) == nil && p.get("/varz", &p.identity) == nil {
			return p, nil
		}
		if time.Now().After(deadline) {
			_ = p.cmd.Process.Kill()
		}
	}
	return nil, fmt.Errorf("it ended with: %s", &log)
}

func (p *process) get(path string, into any) error {
	reply, err := monitor.Get("http://" + loopback(p.opts.HTTPPort) + path)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", path, reply.Status)
	}
	return json.NewDecoder(reply.Body).Decode(into)
}

// ask returns the zero value for a server that has stopped, whose counts are all 0.
func ask[T any](p *process, path string) *T {
	answer := new(T)
	_ = p.get(path, answer)
	return answer
}

func (p *process) Varz(*server.VarzOptions) (*server.Varz, error) {
	varz := new(server.Varz)
	return varz, p.get("/varz", varz)
}

func (p *process) ID() string          { return p.identity.ID }
func (p *process) Name() string        { return p.identity.Name }
func (p *process) ClusterName() string { return p.identity.Cluster.Name }
func (p *process) ClientURL() string   { return "nats://" + loopback(p.opts.Port) }
func (p *process) StoreDir() string    { return filepath.Join(p.opts.StoreDir, server.JetStreamStoreDir) }
func (p *process) NumClients() int     { return ask[server.Varz](p, "/varz").Connections }
func (p *process) NumRoutes() int      { return ask[server.Varz](p, "/varz").Routes }
func (p *process) NumLeafNodes() int   { return ask[server.Varz](p, "/varz").Leafs }
func (p *process) WaitForShutdown()    { <-p.exited }

func (p *process) InProcessConn() (net.Conn, error) { return net.Dial("tcp", loopback(p.opts.Port)) }

func (p *process) GatewayAddr() *net.TCPAddr {
	return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: p.opts.Gateway.Port}
}

func (p *process) NumOutboundGateways() int {
	return len(ask[server.Gatewayz](p, "/gatewayz").OutboundGateways)
}

func (p *process) JetStreamIsLeader() bool {
	info := ask[server.JSInfo](p, "/jsz")
	return info.ID != "" && !info.Disabled && (info.Meta == nil || info.Meta.Leader == p.Name())
}

func (p *process) JetStreamClusterPeers() (names []string) {
	meta := ask[server.JSInfo](p, "/jsz").Meta
	if meta == nil || meta.Leader != p.Name() {
		return nil
	}
	for _, peer := range meta.Replicas {
		if peer.Current && !peer.Offline {
			names = append(names, peer.Name)
		}
	}
	return append(names, p.Name())
}

func (p *process) JetStreamIsStreamLeader(account, stream string) bool {
	for _, details := range ask[server.JSInfo](p, "/jsz?streams=true").AccountDetails {
		for _, s := range details.Streams {
			if details.Name == account && s.Name == stream {
				return s.Cluster == nil || s.Cluster.Leader == p.Name()
			}
		}
	}
	return false
}

func (p *process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) Shutdown() { p.end("term") }

func (p *process) LameDuckShutdown() { p.end("ldm") }

// end has the program signal the server, since it knows how on each system.
func (p *process) end(signal string) {
	if p.Running() && exec.Command(p.cmd.Path, "--signal", fmt.Sprint(signal, "=", p.cmd.Process.Pid)).Run() == nil {
		select {
		case <-p.exited:
		case <-time.After(patience + p.opts.LameDuckGracePeriod.Abs()):
		}
	}
	_ = p.cmd.Process.Kill()
	<-p.exited
}
