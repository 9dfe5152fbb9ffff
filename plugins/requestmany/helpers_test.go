package requestmany_test

import (
	"context"
	"iter"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const patience = 30 * time.Second

// node is a started host with the plugin.
type node struct {
	*requestmany.Many
	host *core.Host
}

func start(t *testing.T, host core.Config, cfg requestmany.Config, setup ...patchbaytest.Setup) (n node) {
	t.Helper()
	n.host = patchbaytest.Start(t, host, append(setup, func(h *core.Host) (err error) {
		n.Many, err = requestmany.New(h, cfg)
		return err
	})...)
	return n
}

func newServer(t *testing.T, options ...patchbaytest.ServerOption) *patchbaytest.Server {
	return patchbaytest.NewServer(t, append(options, patchbaytest.NoJetStream())...)
}

func join(t *testing.T, s *patchbaytest.Server, name string, setup ...patchbaytest.Setup) node {
	return start(t, core.Config{Name: name, Conn: s.Connect(t)}, requestmany.Config{}, setup...)
}

// documentedServer has the users that docs/permissions.md shows.
func documentedServer(t *testing.T) *patchbaytest.Server {
	doc, err := os.ReadFile("../../docs/permissions.md")
	require.NoError(t, err)
	sets := regexp.MustCompile("(?s)```conf\r?\n(.*?)```").FindSubmatch(doc)
	require.NotNil(t, sets)
	return newServer(t, patchbaytest.Config(string(sets[1])+`
		authorization { users = [
			{user: tax, password: p, permissions: $SERVICE}
			{user: least, password: p, permissions: $CALLER}
			{user: fast, password: p, permissions: $DIRECT_CALLER}
		]}`))
}

func login(t *testing.T, s *patchbaytest.Server, user string) *nats.Conn {
	return s.Connect(t, nats.UserInfo(user, "p"))
}

// setting is what both hosts of a pair get.
type setting struct {
	host   core.Config
	plugin requestmany.Config
	setup  []patchbaytest.Setup
}

func (s setting) start(t *testing.T, name string, conn *nats.Conn) node {
	s.host.Name, s.host.Conn = name, conn
	return start(t, s.host, s.plugin, s.setup...)
}

// everywhere runs a test for each way in which a call on topic tax can reach its service.
func everywhere(t *testing.T, s setting, test func(t *testing.T, service, caller node)) {
	t.Parallel()
	for name, pair := range map[string]func(*testing.T) (node, node){
		"without NATS": func(t *testing.T) (node, node) {
			n := s.start(t, "tax", nil)
			return n, n
		},
		"one host": func(t *testing.T) (node, node) {
			n := s.start(t, "tax", newServer(t).Connect(t))
			return n, n
		},
		"direct": func(t *testing.T) (node, node) {
			server := documentedServer(t)
			return s.start(t, "tax", login(t, server, "tax")), s.start(t, "fast", login(t, server, "fast"))
		},
		"least permissions": func(t *testing.T) (node, node) {
			server := documentedServer(t)
			return s.start(t, "tax", login(t, server, "tax")), s.start(t, "least", login(t, server, "least"))
		},
		"topic subject with relays": func(t *testing.T) (node, node) {
			server, topicOnly := newServer(t), s
			topicOnly.host.TopicOnly = true
			addRelays(t, server)
			return s.start(t, "tax", server.Connect(t)), topicOnly.start(t, "caller", server.Connect(t, nats.CustomInboxPrefix("mine")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			service, caller := pair(t)
			test(t, service, caller)
		})
	}
}

// addRelays starts hosts that take most of the messages on the subject tax, and have to pass them on.
func addRelays(t *testing.T, s *patchbaytest.Server) {
	for range 3 {
		_, err := s.Host(t, "relay").Add("topic:tax,cmd:other", func(context.Context, *core.Request) (any, error) { return "other", nil })
		require.NoError(t, err)
	}
}

// added fails the test if a route was not added.
func added(t *testing.T) func(*core.Route, error) *core.Route {
	return func(r *core.Route, err error) *core.Route {
		t.Helper()
		require.NoError(t, err)
		return r
	}
}

// collect returns a sequence's values and the error that ended it.
func collect[T any](seq iter.Seq2[T, error]) (values []T, _ error) {
	for value, err := range seq {
		if err != nil {
			return values, err
		}
		values = append(values, value)
	}
	return values, nil
}

func await[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		require.FailNow(t, "gave up waiting")
		panic("unreachable")
	}
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, patience, 2*time.Millisecond)
}

type upTo struct {
	N int `json:"n"`
}

var count = requestmany.DefineStream[upTo, int]("topic:tax,cmd:count")

func counting(_ context.Context, in upTo, send func(int) error) error {
	for i := range in.N {
		if err := send(i); err != nil {
			return err
		}
	}
	return nil
}

const endless = 1 << 30

func numbers(n int) (list []int) {
	for i := range n {
		list = append(list, i)
	}
	return list
}

// thenWait sends in.N values, waits to be cancelled and reports that, but returns nil.
func thenWait(cancelled chan<- error) func(context.Context, upTo, func(int) error) error {
	return func(ctx context.Context, in upTo, send func(int) error) error {
		_ = counting(ctx, in, send)
		<-ctx.Done()
		cancelled <- context.Cause(ctx)
		return nil
	}
}
