package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

const file = "--config=service.yaml"

// shop is a service with an embedded server and most plugins.
type shop struct {
	*site
	*daemon
	nats, web, probes string
}

func (s *shop) config(timeout int) string {
	return fmt.Sprintf(`name: shop
timeout: %ds
plugins:
  embedded: {listen: %q, sync_interval: 1m}
  telemetry: {listen: %q}
  resilience:
  validate:
  requestmany:
  streaming:
  sysclient:
  asyncapi:
  gateway:
    address: %q
    routes: [{path: /add, pattern: "topic:math,cmd:add"}]
`, timeout, s.nats, s.probes, s.web)
}

func newShop(t *testing.T) (*shop, *core.Host) {
	addresses := freeAddresses(t, 3)
	s := &shop{site: newSite(t), nats: addresses[0], web: addresses[1], probes: addresses[2]}
	s.write("service.yaml", s.config(30))
	s.daemon = s.serve("service", file)
	// With no reconnecting, a server that a reload restarted would fail the test.
	nc, err := nats.Connect(s.nats, nats.NoReconnect())
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return s, patchbaytest.Start(t, core.Config{Name: "client", Conn: nc, Timeout: patience}, func(host *core.Host) error {
		_, err := streaming.New(host, streaming.Config{})
		return err
	})
}

// fetch makes a request on a connection of its own.
func fetch(method, url, body string) (string, error) {
	request, err := http.NewRequest(method, "http://"+url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, text)
	}
	return strings.TrimSpace(string(text)), err
}

func TestFiftyReloadsUnderLoadLoseNothing(t *testing.T) {
	s, client := newShop(t)
	ctx := t.Context()
	load, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	done := map[string]*atomic.Int64{}
	repeat := func(name string, callers int, work func(n int) error) {
		n := &atomic.Int64{}
		done[name] = n
		for range callers {
			workers.Go(func() {
				// Pacing leaves a small machine time to reload.
				for pace := time.Tick(time.Millisecond); load.Err() == nil && assert.NoError(t, work(int(n.Add(1))), name); {
					<-pace
				}
			})
		}
	}
	right := func(got string, want int, err error) error {
		if err == nil && got != strconv.Itoa(want) {
			err = fmt.Errorf("got %s, not %d", got, want)
		}
		return err
	}
	repeat("acts", 8, func(n int) error {
		got, err := sum.Act(ctx, client, terms{n, 1})
		return right(strconv.Itoa(got), n+1, err)
	})
	repeat("plain requests", 1, func(n int) error {
		reply, err := client.Conn().Request("math", fmt.Appendf(nil, `{"cmd":"add","a":%d,"b":2}`, n), patience)
		if err != nil {
			return err
		}
		return right(string(reply.Data), n+2, nil)
	})
	repeat("gateway requests", 1, func(n int) error {
		got, err := fetch(http.MethodPost, s.web+"/add", fmt.Sprintf(`{"a":%d,"b":3}`, n))
		return right(got, n+3, err)
	})
	repeat("probes", 1, func(int) error {
		_, err := fetch(http.MethodGet, s.probes+"/readyz", "")
		return err
	})
	repeat("orders", 1, func(n int) error {
		_, err := placed.Publish(ctx, client, order{n})
		return err
	})

	for i := range 50 {
		s.write("service.yaml", s.config(31+i))
		s.reload("msg=reloaded")
	}
	s.write("service.yaml", strings.Replace(s.config(30), "sync_interval: 1m", "sync_interval: 2m", 1))
	s.reload("plugins.embedded.sync_interval: changing it needs a restart")
	stop()
	workers.Wait()
	for name, n := range done {
		t.Log(name, n.Load())
	}

	orders := int(done["orders"].Load())
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		text, _ := os.ReadFile(filepath.Join(s.dir, ledger))
		handled := map[string]bool{}
		for n := range strings.FieldsSeq(string(text)) {
			handled[n] = true
		}
		assert.Equal(t, orders, len(handled))
	}, patience, 10*time.Millisecond)
	require.NoError(t, client.Stop(ctx))
	s.stop()
	assert.NotContains(t, s.logged(), "level=WARN")
}

func TestCommandsOfThePlugins(t *testing.T) {
	s, client := newShop(t)
	s.write("nats/context/shop.json", fmt.Sprintf(`{"url":%q}`, s.nats))
	s.write("bare.yaml", fmt.Sprintf("nats: {url: %q}", freeAddresses(t, 1)[0]))
	server := "--server=" + s.nats
	const add, numbers = "topic:math,cmd:add", `{"a":1,"b":3}`

	// The config file's embedded server is dialled, not started.
	for _, where := range [][]string{{server}, {file}, {"--context=shop"}, {"--context=shop", "--config=bare.yaml"}} {
		assert.Equal(t, "4\n", s.run("stock", 0, append([]string{"act", add, numbers}, where...)...))
	}
	assert.Contains(t, s.run("stock", 1, "act", add, `{"a":"x"}`, server), "invalid")
	assert.Equal(t, "1\n2\n3\n", s.run("stock", 0, "act", "--stream", "topic:math,cmd:count", numbers, server))
	assert.Regexp(t, `shop +\w+ +4`, s.run("stock", 0, "act", "--gather", add, numbers, server))
	assert.Regexp(t, add+` +action +shop +live +1 `, s.run("stock", 0, "routes", server))
	assert.Contains(t, s.run("stock", 0, "contexts"), "shop")
	assert.Contains(t, s.run("service", 0, "validate", file), "valid")
	assert.Contains(t, s.run("service", 0, "openapi", file), "/add")
	for role, where := range map[string]string{"service": file, "stock": server} {
		assert.Regexp(t, `(?s)asyncapi.*math`, s.run(role, 0, "asyncapi", where))
	}

	_, err := placed.Publish(t.Context(), client, order{-1})
	require.NoError(t, err)
	assert.Contains(t, s.run("stock", 0, "streams", server), "orders.placed")
	for deadline := time.Now().Add(patience); !strings.Contains(s.run("stock", 0, "streams", "dead", "list", server), "a negative order"); {
		require.True(t, time.Now().Before(deadline), "no dead letter")
	}
	assert.Contains(t, s.run("stock", 0, "streams", "dead", "purge", "--all", "--json", server), `"purged":1`)
	require.NoError(t, client.Stop(t.Context()))
	s.stop()
}

func TestTheConsoleAndTheTapSeeAService(t *testing.T) {
	server := patchbaytest.NewServer(t)
	server.Host(t, "adder", sum.Handle(func(_ context.Context, in terms) (int, error) { return in.A + in.B, nil }))
	s, url := newSite(t), "--server="+server.URL()
	console, tap := s.start("stock", "console", "--read-only", url), s.start("stock", "tap", "topic:math", url)
	console.await("/\n", 1)
	page := regexp.MustCompile(`http://127\.0\.0\.1:\d+/[\w-]+/`).FindString(console.logged())
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		resp, err := client.Get(page + "api/system")
		require.NoError(c, err)
		defer resp.Body.Close()
		system, _ := io.ReadAll(resp.Body) // a short one fails below
		assert.Contains(c, string(system), `"name":"adder"`)
	}, patience, 50*time.Millisecond)
	resp, err := client.Post(page+"api/call", "application/json", strings.NewReader(`{"pattern":"topic:math,cmd:add"}`))
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	assert.Equal(t, http.StatusForbidden, resp.StatusCode)

	tap.await("Tapping: adder", 1)
	assert.Equal(t, "3\n", s.run("stock", 0, "act", "topic:math,cmd:add,a:1,b:2", url))
	tap.await("topic:math,cmd:add", 1)
	console.stop()
	tap.stop()
}

func TestSys(t *testing.T) {
	server := patchbaytest.NewServer(t, patchbaytest.Config(`
		server_name: lonely
		accounts: {SYS: {users: [{user: admin, password: secret}]}}
		system_account: SYS`))
	s, url := newSite(t), "--server=admin:secret@"+server.Addr().String()
	for _, command := range []string{"servers", "health", "connections", "jetstream"} {
		assert.Contains(t, s.run("stock", 0, "sys", command, url), "lonely", command)
		assert.True(t, json.Valid([]byte(s.run("stock", 0, "sys", command, url, "--json"))), command)
	}
}

func TestClientCommandsSpeakHemeraOnListedTopics(t *testing.T) {
	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	nc := server.Connect(t)
	_, err := nc.Subscribe("node.*", func(msg *nats.Msg) { _ = msg.Respond([]byte(`{"result":` + string(msg.Data) + `}`)) })
	require.NoError(t, err)
	require.NoError(t, nc.Flush())
	s, url := newSite(t), "--server="+server.URL()
	s.write("service.yaml", "plugins: {hemera: {topics: [node.listed]}}")
	assert.Contains(t, s.run("stock", 0, "act", "topic:node.listed", file, url), `"request"`)
	assert.NotContains(t, s.run("stock", 0, "act", "topic:node.other", file, url), `"request"`)
	assert.Contains(t, s.run("stock", 0, "act", "--hemera", "topic:node.other", file, url), `"request"`)
}

func TestWithNoFileOnlyTheEmbeddedServerRuns(t *testing.T) {
	s := newSite(t)
	d := s.serve("stock")
	assert.Contains(t, d.logged(), `plugins="[context embedded]"`)
	assert.Contains(t, d.logged(), "embedded server")
	d.reload("msg=reloaded")
	d.stop()
}

func TestAURLThatFailsStartsNoServer(t *testing.T) {
	s, dead := newSite(t), freeAddresses(t, 1)[0]
	s.write("service.yaml", fmt.Sprintf("start_timeout: 1s\nplugins: {embedded: {listen: %q}}", dead))
	assert.Contains(t, s.run("stock", 1, "run", "--server", dead, file), dead)
	assert.Contains(t, s.run("stock", 1, "act", "topic:math", file), dead)
	assert.NoDirExists(t, filepath.Join(s.dir, "patchbay"))
}

func TestTheSchemaDescribesEveryPlugin(t *testing.T) {
	s := &shop{site: newSite(t)}
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(s.run("stock", 0, "plugins", "--schema")))
	require.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource("config.json", document))
	schema, err := compiler.Compile("config.json")
	require.NoError(t, err)
	for text, valid := range map[string]bool{s.config(1): true, strings.Replace(s.config(1), "path:", "pth:", 1): false} {
		var config any
		require.NoError(t, yaml.Unmarshal([]byte(text), &config))
		assert.Equal(t, valid, schema.Validate(config) == nil, text)
	}
}

func TestTheContextFlagBeatsTheEnvironment(t *testing.T) {
	s, urls := newSite(t), map[string]string{}
	for _, name := range []string{"named", "ambient"} {
		server := patchbaytest.NewServer(t, patchbaytest.NoJetStream(), patchbaytest.Config("authorization {user: "+name+", password: p}"))
		nc := server.Connect(t, nats.UserInfo(name, "p"))
		_, err := nc.Subscribe("who", func(msg *nats.Msg) { _ = msg.Respond([]byte(name)) })
		require.NoError(t, err)
		require.NoError(t, nc.Flush())
		urls[name] = server.URL()
	}
	s.write("nats/context/full.json", fmt.Sprintf(`{"url":%q,"user":"named","password":"p"}`, urls["named"]))
	s.write("nats/context/same.json", fmt.Sprintf(`{"url":%q}`, urls["ambient"]))
	s.write("nats/context/bare.json", `{"inbox_prefix":"mine"}`)
	for _, c := range []struct{ flag, variable, want, warning string }{
		{"--context=full", "", "named", ""},
		{"--context=same", "", "ambient", ""},
		{"--context=bare", "", "ambient", ""},
		{"--json", "NATS_CONTEXT=full", "ambient", "NATS_URL replaces"},
	} {
		var stderr strings.Builder
		cmd := s.command("stock", "act", "topic:who", c.flag)
		cmd.Env, cmd.Stderr = append(cmd.Env, "NATS_URL="+urls["ambient"], "NATS_USER=ambient", "NATS_PASSWORD=p", c.variable), &stderr
		out, err := cmd.Output()
		require.NoError(t, err, stderr.String())
		assert.Equal(t, strconv.Quote(c.want)+"\n", string(out), c.flag)
		assert.Equal(t, c.warning != "", stderr.Len() > 0, stderr.String())
		assert.Contains(t, stderr.String(), c.warning)
	}
}
