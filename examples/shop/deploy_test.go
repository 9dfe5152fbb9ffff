package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/patchbaytest"
)

const patience = time.Minute

// shop is the built binary, running from the committed config files.
type shop struct {
	binary, data          string
	httpPort              string
	gateway, germanTaxOps string // HTTP URLs
	servers               string // NATS URLs
	stop                  map[string]func()
}

func build(t *testing.T) string {
	binary := filepath.Join(t.TempDir(), "shop")
	out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, ".").CombinedOutput()
	require.NoError(t, err, string(out))
	return binary
}

func newShop(t *testing.T, binary string) *shop {
	s := &shop{binary: binary, data: t.TempDir(), stop: map[string]func(){}}
	s.httpPort = freePort(t)
	s.gateway = "http://127.0.0.1:" + s.httpPort
	return s
}

func freePort(t *testing.T) string { return strconv.Itoa(patchbaytest.Port(t)) }

func startMonolith(t *testing.T, binary string) *shop {
	s := newShop(t, binary)
	port, ops := freePort(t), freePort(t)
	s.servers, s.germanTaxOps = "nats://127.0.0.1:"+port, "http://127.0.0.1:"+ops
	s.run(t, "shop", "monolith.yaml", "PORT="+port, "OPS_PORT="+ops)
	eventually(t, func(c *assert.CollectT) { get(c, s.gateway+"/openapi.json") }) // the gateway opens last
	return s
}

func startCluster(t *testing.T, binary string) *shop {
	s := newShop(t, binary)
	routePorts := []string{freePort(t), freePort(t), freePort(t)}
	routes := `["nats://127.0.0.1:` + strings.Join(routePorts, `","nats://127.0.0.1:`) + `"]`
	var urls []string
	for i, routePort := range routePorts {
		name, port := fmt.Sprint("node", i+1), freePort(t)
		s.run(t, name, "cluster/nats/node.yaml", "NODE="+name, "PORT="+port, "ROUTE_PORT="+routePort, "ROUTES="+routes)
		urls = append(urls, "nats://127.0.0.1:"+port)
	}
	awaitCluster(t, urls)
	s.servers = strings.Join(urls, ",")
	s.germanTaxOps = s.startServices(t, "gateway", "orders", "berlin", "lyon", "payments", "tax", "tax-de", "mailer")["tax-de"]
	eventually(t, func(c *assert.CollectT) { get(c, s.gateway+"/openapi.json") })
	return s
}

// awaitCluster returns once JetStream has a leader, and each node has a route to every other.
func awaitCluster(t *testing.T, urls []string) {
	eventually(t, func(c *assert.CollectT) {
		var conns []*nats.Conn
		for i, url := range urls {
			nc, err := nats.Connect(url)
			require.NoError(c, err)
			defer nc.Close()
			_, err = nc.Subscribe(fmt.Sprint("node.", i), func(msg *nats.Msg) { _ = msg.Respond(nil) })
			require.NoError(c, err)
			conns = append(conns, nc)
		}
		for _, nc := range conns {
			reply, err := nc.Request("$JS.API.STREAM.NAMES", nil, 500*time.Millisecond)
			require.NoError(c, err)
			require.NotContains(c, string(reply.Data), `"error"`)
		}
		for _, nc := range conns {
			for i := range conns {
				_, err := nc.Request(fmt.Sprint("node.", i), nil, 500*time.Millisecond)
				require.NoError(c, err)
			}
		}
	})
}

// startServices returns their telemetry URLs once they are all ready.
func (s *shop) startServices(t *testing.T, names ...string) map[string]string {
	urls := map[string]string{}
	for _, name := range names {
		ops := freePort(t)
		urls[name] = "http://127.0.0.1:" + ops
		s.run(t, name, "cluster/"+name+".yaml", "NATS_URL="+s.servers, "OPS_PORT="+ops)
	}
	for _, url := range urls {
		eventually(t, func(c *assert.CollectT) { get(c, url+"/readyz") })
	}
	return urls
}

// run starts a process, which has to exit cleanly when it is stopped or the test ends.
func (s *shop) run(t *testing.T, name, config string, env ...string) {
	var log bytes.Buffer
	cmd := exec.Command(s.binary, "run", "--config", config)
	cmd.Env = append(s.env(), env...)
	cmd.Stderr = &log
	require.NoError(t, cmd.Start())
	stop := sync.OnceFunc(func() {
		assert.NoError(t, cmd.Process.Signal(syscall.SIGTERM), name)
		defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
		assert.NoError(t, cmd.Wait(), name)
		t.Logf("%s:\n%s", name, &log)
	})
	s.stop[name] = stop
	t.Cleanup(stop)
}

// env leaves out the developer's own NATS settings.
func (s *shop) env() []string {
	return []string{"HOME=" + s.data, "XDG_DATA_HOME=" + s.data, "SHOP_DATA=" + s.data, "HTTP_PORT=" + s.httpPort}
}

func (s *shop) command(t require.TestingT, args ...string) []byte {
	var log bytes.Buffer
	cmd := exec.Command(s.binary, append(args, "--server", s.servers)...)
	cmd.Env, cmd.Stderr = s.env(), &log
	out, err := cmd.Output()
	require.NoError(t, err, log.String())
	return out
}

// request does not end the test, so any goroutine can call it.
func request(t assert.TestingT, method, url, body string) (int, string) {
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	if !assert.NoError(t, err) {
		return 0, ""
	}
	req.Header.Set("Content-Type", "application/json")
	req.Close = true
	resp, err := (&http.Client{Timeout: patience}).Do(req)
	if !assert.NoError(t, err) {
		return 0, ""
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	assert.NoError(t, err)
	return resp.StatusCode, string(reply)
}

func get(t require.TestingT, url string) string {
	status, body := request(t, http.MethodGet, url, "")
	require.Equal(t, http.StatusOK, status, "%s: %s", url, body)
	return body
}

func encode(t assert.TestingT, value any) string {
	data, err := json.Marshal(value)
	assert.NoError(t, err)
	return string(data)
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, 50*time.Millisecond)
}
