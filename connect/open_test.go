package connect_test

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	natscontext "github.com/patchbay-go/patchbay/plugins/context"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

func open(t *testing.T, req connect.Request, sources ...connect.Source) (*connect.Connection, *record) {
	t.Helper()
	log := newRecord(t)
	req.Name, req.Logger = "svc", log.logger()
	c, err := connect.Open(t.Context(), req, sources...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close(context.Background())) })
	return c, log
}

func decorated(t *testing.T, c *connect.Connection) *core.Host {
	t.Helper()
	host, err := core.New(core.Config{Name: "svc", Conn: c.Conn})
	require.NoError(t, err)
	require.NoError(t, c.Decorate(host))
	return host
}

// saveContexts gives the test a CLI directory in which "selected" is selected.
func saveContexts(t *testing.T, contexts map[string]string) {
	dir := core.Path(t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", string(dir))
	write(t, dir+"/nats/context.txt", []byte("selected"))
	for name, text := range contexts {
		write(t, dir+"/nats/context/"+core.Path(name)+".json", []byte(text))
	}
}

func TestWhereTheConnectionComesFrom(t *testing.T) {
	urls := map[string]string{}
	for _, name := range []string{"given", "named", "selected"} {
		urls[name] = newServer(t, "server_name: "+name).URL()
	}
	saveContexts(t, map[string]string{
		"named":    fmt.Sprintf(`{"url": %q, "inbox_prefix": "named"}`, urls["named"]),
		"selected": fmt.Sprintf(`{"url": %q, "inbox_prefix": "selected"}`, urls["selected"]),
	})
	given := connect.Config{URL: urls["given"]}
	for name, tc := range map[string]struct {
		req           connect.Request
		context       natscontext.Config
		env           [2]string
		noEmbedded    bool
		server, inbox string
	}{
		"nothing given":          {server: "embedded"},
		"no embedded server":     {noEmbedded: true, server: "selected", inbox: "selected"},
		"client command":         {req: connect.Request{Client: true}, server: "selected", inbox: "selected"},
		"URL":                    {req: connect.Request{Config: given}, server: "given"},
		"NATS_URL":               {env: [2]string{"NATS_URL", given.URL}, server: "given", inbox: "selected"},
		"NATS_CONTEXT":           {env: [2]string{"NATS_CONTEXT", "named"}, server: "named", inbox: "named"},
		"--context":              {req: connect.Request{Context: "named"}, env: [2]string{"NATS_CONTEXT", "selected"}, server: "named", inbox: "named"},
		"context in the file":    {context: natscontext.Config{Name: "named"}, server: "named", inbox: "named"},
		"URL over a context":     {req: connect.Request{Context: "named", Config: given}, server: "given", inbox: "named"},
		"NATS_CONTEXT over file": {context: natscontext.Config{Name: "selected"}, env: [2]string{"NATS_CONTEXT", "named"}, server: "named", inbox: "named"},
	} {
		for _, swap := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				if tc.env[0] != "" {
					t.Setenv(tc.env[0], tc.env[1])
				}
				store := t.TempDir() + "/store"
				sources := []connect.Source{&tc.context, &embedded.Config{StoreDir: core.Path(store)}}
				if tc.noEmbedded {
					sources = sources[:1]
				} else if swap {
					sources[0], sources[1] = sources[1], sources[0]
				}
				c, logged := open(t, tc.req, sources...)
				assert.Equal(t, tc.inbox, c.Conn.Opts.InboxPrefix)
				if tc.server == "embedded" {
					assert.NotNil(t, c.Conn.Opts.InProcessServer)
					assert.Contains(t, logged.String(), "embedded")
				} else {
					assert.Equal(t, tc.server, c.Conn.ConnectedServerName())
					assert.NoDirExists(t, store, "the embedded server must not have started")
				}
			})
		}
	}
}

func TestNoFallingBack(t *testing.T) {
	saveContexts(t, map[string]string{"down": fmt.Sprintf(`{"url": %q}`, deadURL(t))})
	store := t.TempDir() + "/store"
	server := embedded.Config{StoreDir: core.Path(store)}
	for want, req := range map[string]connect.Request{
		"connecting to NATS at nats://127.0.0.1": {Config: connect.Config{URL: deadURL(t)}},
		`context "down": connecting`:             {Context: "down"},
		"the known ones are down":                {Context: "typo"},
	} {
		_, err := connect.Open(t.Context(), req, server, natscontext.Config{})
		assert.ErrorContains(t, err, want)
	}
	_, err := connect.Open(t.Context(), connect.Request{Context: "down"}, server)
	assert.ErrorContains(t, err, `lacks the plugin "context"`)
	assert.NoDirExists(t, store)
}

func TestBrokenSelectionMattersOnlyWhenUsed(t *testing.T) {
	saveContexts(t, map[string]string{"selected": "{"})
	c, _ := open(t, connect.Request{}, natscontext.Config{}, embedded.Config{StoreDir: core.Path(t.TempDir())})
	assert.True(t, c.Conn.IsConnected())
	_, err := connect.Open(t.Context(), connect.Request{}, natscontext.Config{})
	assert.ErrorContains(t, err, "selected.json")
}

func TestServiceWithNothing(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	c, logged := open(t, connect.Request{}, natscontext.Config{})
	assert.Nil(t, c.Conn)
	assert.Contains(t, logged.String(), "calls stay in this process")
	assert.Nil(t, decorated(t, c).Conn())
}

type sourceFunc func() *connect.Supply

func (f sourceFunc) Supply(context.Context, connect.Request) (*connect.Supply, error) {
	return f(), nil
}

func TestFailedDialClosesItsSource(t *testing.T) {
	var steps []string
	step := func(name string) func(context.Context) error {
		return func(context.Context) error { steps = append(steps, name); return nil }
	}
	_, err := connect.Open(t.Context(), connect.Request{}, sourceFunc(func() *connect.Supply {
		return &connect.Supply{Config: connect.Config{URL: deadURL(t)}, Start: step("start"), Close: step("close")}
	}))
	require.ErrorIs(t, err, nats.ErrNoServers)
	assert.Equal(t, []string{"start", "close"}, steps)
}

func TestDecorateAndClose(t *testing.T) {
	s := newServer(t, "")
	watcher := s.Connect(t)
	sub, err := watcher.SubscribeSync("last")
	require.NoError(t, err)
	require.NoError(t, watcher.Flush())

	c, _ := open(t, connect.Request{Config: connect.Config{URL: s.URL(), JetStreamDomain: "hub"}})
	assert.Equal(t, "svc", c.Conn.Opts.Name)
	for range 2 {
		js, _ := core.Decoration[connect.JetStream](decorated(t, c))
		assert.Equal(t, "hub", js.Domain)
	}
	require.NoError(t, c.Conn.Publish("last", nil))
	require.NoError(t, c.Close(t.Context()))
	assert.True(t, c.Conn.IsClosed())
	_, err = sub.NextMsg(wait)
	assert.NoError(t, err)
}

func TestOpenWaitsForAServerThatIsNotUpYet(t *testing.T) {
	s := newServer(t, "authorization { token: right }")
	link, url := s.Link(t), s.URL()
	s.Stop()
	try := func(ctx context.Context, url string, token core.Secret, log *record) error {
		c, err := connect.Open(ctx, connect.Request{Config: connect.Config{URL: url, Token: token}, Wait: true, Logger: log.logger()})
		if err != nil {
			return err
		}
		return c.Close(ctx)
	}
	short, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	err := try(short, url, "right", newRecord(t))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)

	// The link accepts a socket, as a port forwarder does, and closes it.
	results := make(chan error, 2)
	for _, url := range []string{url, link.URL()} {
		log := newRecord(t)
		go func() { results <- try(t.Context(), url, "right", log) }()
		log.await(t, "waiting for a NATS server")
	}
	s.Restart()
	require.NoError(t, errors.Join(<-results, <-results))
	require.ErrorIs(t, try(t.Context(), url, "wrong", newRecord(t)), nats.ErrAuthorization)
}

func TestCloseEndsByItsDeadlineOnAStalledConnection(t *testing.T) {
	link := newServer(t, "").Link(t)
	c, err := connect.Open(t.Context(), connect.Request{Config: connect.Config{URL: link.URL()}, Logger: newRecord(t).logger()})
	require.NoError(t, err)
	link.Stall(t, c.Conn)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, c.Close(ctx), context.DeadlineExceeded)
}
