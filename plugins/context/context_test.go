package natscontext_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os/user"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	natscontext "github.com/patchbay-go/patchbay/plugins/context"
)

func TestFinding(t *testing.T) {
	dir := newStore(t, map[string]string{
		"context.txt": "\ufeffa\r\n\r\n", "context/a.json": "\ufeff{\r\n\r\n\"url\": \"a\"\r\n}\r\n", "context/b c.json": `{"url": "b"}`,
		"context/a.bak": "", "outside.json": `{"url": "outside"}`,
	})
	url := func(name string) string {
		c, err := natscontext.Load(name)
		require.NoError(t, err)
		return c.Config.URL
	}
	assert.Equal(t, "a", url(""))
	assert.Equal(t, "b", url("b c"))
	t.Chdir(filepath.Join(dir, "nats"))
	assert.Equal(t, "outside", url("outside.json"))
	t.Setenv("NATS_CONTEXT", filepath.Join(dir, "nats", "outside.json"))
	assert.Equal(t, "outside", url(""))
	assert.Equal(t, "a", url("a"))

	for _, name := range []string{"c", "../outside", "c.json"} {
		_, err := natscontext.Load(name)
		assert.ErrorIs(t, err, natscontext.ErrUnknown)
		assert.ErrorContains(t, err, "the known ones are a, b c")
	}
	_, err := natscontext.Load("./absent.json")
	assert.ErrorContains(t, err, "absent.json")
}

func TestNoContexts(t *testing.T) {
	newStore(t, nil)
	t.Setenv("NATS_URL", "here")
	c, err := natscontext.Load("")
	require.NoError(t, err)
	assert.Equal(t, &natscontext.Context{Config: connect.Config{URL: "here"}}, c)
	_, err = natscontext.Load("prod")
	assert.ErrorContains(t, err, "nats context add")
}

func TestFieldsAndEnvironment(t *testing.T) {
	me, err := user.Current()
	require.NoError(t, err)
	secret := write(t, filepath.Join(t.TempDir(), "secret"), "\ufefffrom file\r\n")
	for _, tc := range []struct {
		fields, env string
		want        connect.Config
	}{
		{`"user": "u", "password": "p", "creds": "c", "nkey": "n", "user_jwt": "j", "token": "t"`, "", connect.Config{User: "u", Password: "p", Token: "t"}},
		{`"creds": "c", "nkey": "n", "user_jwt": "j", "password": "p"`, "", connect.Config{Creds: "c"}},
		{`"nkey": "n", "user_jwt": "j", "user_seed": "s"`, "", connect.Config{NKey: "n"}},
		{`"user": "u", "password": "p"`, "NATS_CREDS=c", connect.Config{User: "u", Password: "p"}},
		{`"user": "u", "password": "p"`, "NATS_PASSWORD=q", connect.Config{User: "u", Password: "q"}},
		{`"creds": "c"`, "NATS_USER=u NATS_PASSWORD=p", connect.Config{User: "u", Password: "p"}},
		{`"token": "old"`, "NATS_USER=new", connect.Config{Token: "new"}},
		{`"url": "a", "nkey": "n"`, "NATS_URL=b NATS_NKEY=m NATS_TOKEN=t", connect.Config{URL: "b", NKey: "m", Token: "t"}},
		{`"cert": "c", "key": "k", "tls_first": true`, "NATS_CERT=d NATS_CA=a", connect.Config{TLS: connect.TLS{Cert: "d", Key: "k", CA: "a", HandshakeFirst: true}}},
		{`"cert": "c"`, "NATS_KEY=k NATS_JWT=j NATS_SEED=s", connect.Config{JWT: "j", Seed: "s", TLS: connect.TLS{Cert: "c", Key: "k"}}},
		{`"socks_proxy": "a"`, "NATS_SOCKS_PROXY=b NATS_TIMEOUT=3s", connect.Config{SocksProxy: "b", ConnectTimeout: 3 * time.Second}},
		{`"creds": "$DIR/c", "ca": "file://~/ca", "token": "~$DIR"`, "DIR=~/d", connect.Config{Creds: core.Path(me.HomeDir + "/d/c"), Token: "~$DIR", TLS: connect.TLS{CA: core.Path(me.HomeDir + "/ca")}}},
		{`"user": "u", "password": "env://PW", "token": "data:;base64,aGk="`, "PW=p", connect.Config{User: "u", Password: "p", Token: "hi"}},
		{fmt.Sprintf(`"token": %q`, "file://"+secret), "", connect.Config{Token: "from file"}},
		{`"user": "u", "password": "a:b", "creds": "op://unused"`, "", connect.Config{User: "u", Password: "a:b"}},
		{`"future": "", "nsc": "", "windows_ca_certs_match": null, "url": null, "color_scheme": "red"`, "", connect.Config{}},
	} {
		t.Run("", func(t *testing.T) {
			for _, variable := range strings.Fields(tc.env) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			c, err := loadText(t, "{"+tc.fields+"}")
			require.NoError(t, err, tc.fields)
			assert.Equal(t, tc.want, c.Config, tc.fields)
		})
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		`{"nsc": "nsc://o/a/u"}`:                 `"nsc" is refused`,
		`{"creds": "nsc://o/a/u"}`:               "creds: nsc:// is refused",
		`{"token": "op://vault/hunter2"}`:        "token: op:// is refused",
		`{"windows_cert_store": "user"}`:         `"windows_cert_store" is refused`,
		`{"windows_ca_certs_match": ["a"]}`:      `"windows_ca_certs_match" is refused`,
		`{"future": "hunter2"}`:                  `"future" is not known`,
		`{"password": ["hunter2"]}`:              `"password" has the wrong type`,
		`{"cert": "a"}`:                          "tls.cert and tls.key need each other",
		`{"ca": "env://CA"}`:                     "ca must be a file",
		`{"ca": "$PATCHBAY_UNSET"}`:              "$PATCHBAY_UNSET, which is not set",
		`{"token": "env://PATCHBAY_UNSET"}`:      `"PATCHBAY_UNSET" is not set`,
		`{"token": "data:,hunter2"}`:             "token: expected data:;base64,",
		`{"nkey": "data:;base64,aGk="}`:          "nkey holds no user's nkey seed",
		`{"inbox_prefix": "a.>"}`:                "inbox_prefix",
		"{\n\"url\": \"a\",\n\"token\": hunter2": "line 3 is not valid JSON",
		"":                                       "line 1 is not valid JSON",
		"null":                                   "not a JSON object",
	} {
		_, err := loadText(t, text)
		if assert.ErrorContains(t, err, want) {
			assert.ErrorContains(t, err, "c.json")
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestNewDecorates(t *testing.T) {
	newStore(t, map[string]string{"context/edge.json": `{"jetstream_domain": "hub", "jetstream_api_prefix": "js", "jetstream_event_prefix": "ev"}`})
	host, err := core.New(core.Config{})
	require.NoError(t, err)
	_, err = natscontext.New(host, natscontext.Config{Name: "typo"})
	require.ErrorIs(t, err, natscontext.ErrUnknown)
	_, err = natscontext.New(host, natscontext.Config{Name: "edge", File: "edge.json"})
	require.ErrorContains(t, err, "cannot both be set")

	_, err = natscontext.New(host, natscontext.Config{Name: "edge"})
	require.NoError(t, err)
	c, _ := natscontext.From(host)
	assert.Equal(t, "ev", c.JetStreamEventPrefix)
	js, _ := core.Decoration[connect.JetStream](host)
	assert.Equal(t, connect.JetStream{Domain: "hub"}, js)
}

type console struct {
	core.Console
	printed []byte
}

func (c *console) Print(value any, _ []string, _ [][]string) (err error) {
	c.printed, err = json.Marshal(value)
	return err
}

func TestListCommand(t *testing.T) {
	newStore(t, map[string]string{"context.txt": "a", "context/a.json": `{"url": "nats://hunter2@a", "description": "first"}`, "context/b.json": "{"})
	out := &console{}
	require.NoError(t, natscontext.Plugin.Commands[0].Setup(new(flag.FlagSet))(context.Background(), out))
	assert.Contains(t, string(out.printed), `{"name":"a","selected":true,"url":"nats://****@a","description":"first"}`)
	assert.Contains(t, string(out.printed), "not valid JSON")
}

func TestAFileNeedsNoExtension(t *testing.T) {
	newStore(t, map[string]string{"context/prod.json": `{"url":"nats://stored"}`})
	dir := t.TempDir()
	t.Chdir(dir)
	for _, name := range []string{"prod", "mounted"} {
		write(t, filepath.Join(dir, name), `{"url":"nats://file"}`)
	}
	for name, want := range map[string]string{"prod": "nats://stored", "./prod": "nats://file", "mounted": "nats://file", filepath.Join(dir, "prod"): "nats://file"} {
		c, err := natscontext.Load(name)
		require.NoError(t, err)
		assert.EqualValues(t, want, c.Config.URL, name)
	}
	supply, err := natscontext.Config{File: "prod"}.Supply(t.Context(), connect.Request{})
	require.NoError(t, err)
	assert.EqualValues(t, "nats://file", supply.Config.URL)
}
