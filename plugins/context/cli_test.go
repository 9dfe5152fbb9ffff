package natscontext_test

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/micro"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	natscontext "github.com/patchbay-go/patchbay/plugins/context"
)

// cli runs the real nats command, and returns its output.
func cli(t *testing.T, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath("nats"); err != nil && os.Getenv("PATCHBAY_REQUIRE_TOOLS") != "1" {
		t.Skip("the nats CLI is not on PATH")
	}
	var problems strings.Builder
	cmd := exec.CommandContext(t.Context(), "nats", args...)
	cmd.Stderr = &problems
	out, err := cmd.Output()
	require.NoError(t, err, "nats %v: %s", args, &problems)
	return string(out)
}

func TestEveryFieldTheCLIWrites(t *testing.T) {
	dir := newStore(t, nil)
	file := func(name string) string { return write(t, filepath.Join(dir, name), "") }
	cli(t, "context", "add", "full", "--description", "all of it", "--server", "nats://a.invalid,nats://b.invalid", "--user", "me", "--password", "pw",
		"--tlscert", file("cert"), "--tlskey", file("key"), "--tlsca", file("ca"), "--tlsfirst", "--socks-proxy", "socks5://proxy.invalid:1080",
		"--inbox-prefix", "_in", "--js-domain", "hub", "--js-api-prefix", "api", "--js-event-prefix", "ev", "--colors", "red")
	c, err := natscontext.Load("full")
	require.NoError(t, err)
	assert.Equal(t, &natscontext.Context{
		Name: "full", File: filepath.Join(dir, "nats", "context", "full.json"), Description: "all of it", JetStreamEventPrefix: "ev",
		Config: connect.Config{
			URL: "nats://a.invalid,nats://b.invalid", User: "me", Password: "pw", SocksProxy: "socks5://proxy.invalid:1080",
			InboxPrefix: "_in", JetStreamDomain: "hub", JetStreamAPIPrefix: "api",
			TLS: connect.TLS{Cert: core.Path(file("cert")), Key: core.Path(file("key")), CA: core.Path(file("ca")), HandshakeFirst: true},
		},
	}, c)
}

func TestConnectsWhereTheCLIDoes(t *testing.T) {
	dir := newStore(t, nil)
	key, err := nkeys.CreateUser()
	require.NoError(t, err)
	public, _ := key.PublicKey()
	seed, _ := key.Seed()
	t.Setenv("MY_SEED", string(seed))

	web := httptest.NewTLSServer(nil) // for its certificate
	web.Close()
	ca := write(t, filepath.Join(dir, "ca.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw})))
	withTLS := patchbaytest.Options(func(o *server.Options) { o.TLSConfig, o.TLSHandshakeFirst, o.TLSTimeout = web.TLS, true, 20 })
	byKey := patchbaytest.Config(fmt.Sprintf("authorization { users: [{nkey: %s}] }", public))
	byToken := patchbaytest.Config("authorization { token: right }")

	for name, tc := range map[string]struct {
		server patchbaytest.ServerOption
		flags  []string
		env    [2]string
	}{
		"token":    {server: byToken, flags: []string{"--user", "right"}},
		"nkey":     {server: byKey, flags: []string{"--nkey", write(t, filepath.Join(dir, "seed"), string(seed))}},
		"env-nkey": {server: byKey, flags: []string{"--nkey", "env://MY_SEED"}},
		"tls":      {server: withTLS, flags: []string{"--tlsca", ca, "--tlsfirst"}},
		"env-user": {server: byToken, flags: []string{"--user", "wrong"}, env: [2]string{"NATS_USER", "right"}},
		"user-beats-creds": {
			server: patchbaytest.Config("authorization { user: me, password: pw }"),
			flags:  []string{"--user", "me", "--password", "pw"}, env: [2]string{"NATS_CREDS", ca},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := patchbaytest.NewServer(t, tc.server, patchbaytest.NoJetStream())
			cli(t, append([]string{"context", "add", name, "--select", "--server", s.URL()}, tc.flags...)...)
			if tc.env[0] != "" {
				t.Setenv(tc.env[0], tc.env[1])
			}
			cli(t, "pub", "hello", "world")
			assert.Equal(t, s.ID(), open(t, "").Conn.ConnectedServerId())
		})
	}
}

func TestTheCLICallsAHost(t *testing.T) {
	newStore(t, nil)
	s := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	cli(t, "context", "add", "test", "--select", "--server", s.URL(), "--inbox-prefix", "_mine")
	c := open(t, "")
	host := patchbaytest.Start(t, core.Config{Name: "math", Version: "1.2.3", Conn: c.Conn}, c.Decorate, func(host *core.Host) error {
		_, err := core.Define[struct{ A, B int }, map[string]int]("topic:math,cmd:add").Add(host,
			func(_ context.Context, in struct{ A, B int }) (map[string]int, error) {
				return map[string]int{"sum": in.A + in.B}, nil
			})
		return err
	})
	used, _ := natscontext.From(host)
	assert.Equal(t, "test", used.Name)

	assert.JSONEq(t, `{"sum": 3}`, cli(t, "req", "--raw", "math", `{"cmd":"add","A":1,"B":2}`))
	assert.Regexp(t, `math.+1\.2\.3.+`+host.ID(), cli(t, "micro", "ls"))
	assert.Regexp(t, `Requests: 1\b`, cli(t, "micro", "info", "math"))

	var details struct{ Info micro.Info }
	require.NoError(t, json.Unmarshal([]byte(cli(t, "micro", "info", "math", "--json")), &details))
	require.Len(t, details.Info.Endpoints, 1)
	assert.Equal(t, "math", details.Info.Endpoints[0].Subject)
}
