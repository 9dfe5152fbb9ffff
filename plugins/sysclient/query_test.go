package sysclient_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/sysclient"
)

func TestClusterQueries(t *testing.T) {
	t.Parallel()
	cluster := patchbaytest.NewCluster(t, patchbaytest.NoJetStream(), patchbaytest.Config(accounts), patchbaytest.Options(func(o *server.Options) {
		o.Tags.Add("all", "n"+o.ServerName[len(o.ServerName)-1:])
	}))
	all := []string{cluster[0].Name(), cluster[1].Name(), cluster[2].Name()}
	awaitServers(t, cluster[0], 3)
	sys, ctx := newClient(t, cluster[0], "sys"), t.Context()
	cluster[2].Connect(t, as("app"))

	t.Run("filters", func(t *testing.T) {
		for _, c := range []struct {
			filter sysclient.Filter
			want   []string
		}{
			{sysclient.Filter{}, all},
			{sysclient.Filter{Server: all[1]}, all[1:2]},
			{sysclient.Filter{Server: cluster[2].ID()}, all[2:]},
			{sysclient.Filter{Name: "-1"}, all[1:2]},
			{sysclient.Filter{Tags: []string{"ALL", "n2"}}, all[2:]},
			{sysclient.Filter{Cluster: cluster[0].ClusterName(), Host: "127.0.0.1", Exact: true}, all},
			{sysclient.Filter{Name: "-1", Exact: true}, nil},
			{sysclient.Filter{Domain: "none"}, nil},
			{sysclient.Filter{Server: "a b.>"}, nil},
			{sysclient.Filter{Server: patchbaytest.NewServer(t, patchbaytest.NoJetStream()).ID()}, nil},
		} {
			varz, err1 := sys.Varz(ctx, c.filter)
			idz, err2 := sys.Idz(ctx, c.filter)
			statsz, err3 := sys.Statsz(ctx, c.filter)
			info, err4 := sys.AccountInfo(ctx, sysclient.AccountOptions{Filter: c.filter, Account: "APP"})
			assert.Equal(t, [][]string{c.want, c.want, c.want, c.want}, [][]string{names(varz), names(idz), names(statsz), names(info)}, "%+v", c.filter)
			for _, err := range []error{err1, err2, err3, err4} {
				if c.want != nil {
					require.NoError(t, err)
				} else {
					require.ErrorIs(t, err, sysclient.ErrNoServer)
					assert.ErrorContains(t, err, all[2])
				}
			}
		}
		_, err := sys.Varz(ctx, sysclient.Filter{Server: all[0], Cluster: "c"})
		require.ErrorIs(t, err, core.ErrInvalid)
		_, err = sysclient.One(sys.Varz(ctx, sysclient.Filter{}))
		require.ErrorIs(t, err, core.ErrInvalid)
	})

	t.Run("servers that are silent on purpose", func(t *testing.T) {
		conns, err := sys.AccountConns(ctx, sysclient.AccountOptions{Account: "APP"})
		require.NoError(t, err)
		require.Equal(t, all[2:], names(conns))
		assert.Equal(t, 1, conns[0].Data.Conns)
		conns, err = sys.AccountConns(ctx, sysclient.AccountOptions{Account: "IDLE"})
		require.NoError(t, err)
		assert.Empty(t, conns)

		usage, err := sys.AccountStatz(ctx, sysclient.AccountStatzOptions{Accounts: []string{"APP"}})
		require.NoError(t, err)
		require.Equal(t, all, names(usage))
		assert.Empty(t, usage[0].Data.Accounts)
		assert.Len(t, usage[2].Data.Accounts, 1)

		_, err = sys.Jsz(ctx, sysclient.JszOptions{LeaderOnly: true})
		require.ErrorIs(t, err, sysclient.ErrNoServer)
	})

	t.Run("servers' errors", func(t *testing.T) {
		_, badSort := sys.Connz(ctx, sysclient.ConnzOptions{Sort: "colour"})
		_, badHealth := sys.Healthz(ctx, sysclient.HealthzOptions{Stream: "S", Details: true})
		_, badProfile := sys.Profilez(ctx, sysclient.ProfilezOptions{Profile: "none"})
		_, badAccount := sys.AccountInfo(ctx, sysclient.AccountOptions{Account: "NONE"})
		for text, err := range map[string]error{"colour": badSort, "account": badHealth, "none": badProfile, "NONE": badAccount} {
			require.ErrorIs(t, err, sysclient.ErrServer, text)
			failure, _ := errors.AsType[*sysclient.ServerError](err)
			assert.Equal(t, all[0], failure.Server.Name)
			assert.Contains(t, failure.Description, text)
		}
		for _, account := range []string{"", "*", "A.B", "A B", "A\r\nPUB", "PING", string(make([]byte, 5000))} {
			_, err := sys.AccountConnz(ctx, sysclient.ConnzOptions{Account: account})
			require.ErrorIs(t, err, core.ErrInvalid)
		}
	})

	t.Run("an ordinary account", func(t *testing.T) {
		app := newClient(t, cluster[0], "app")
		for _, f := range []sysclient.Filter{{}, {Server: all[0]}, {Server: cluster[0].ID()}} {
			replies, err := app.Connz(ctx, sysclient.ConnzOptions{Filter: f})
			require.ErrorIs(t, err, sysclient.ErrNoSystemAccess)
			assert.Empty(t, replies)
		}
		for range 50 { // another server may answer first
			user, err := app.User(ctx)
			require.NoError(t, err)
			require.NotNil(t, user.Permissions)
			assert.Equal(t, []string{"app", "APP", "no"}, []string{user.User, user.Account, user.Permissions.Publish.Deny[0]})
		}
		eventually(t, func() bool {
			own, err := app.OwnConnz(ctx, sysclient.ConnzOptions{})
			return err == nil && len(own) == 3 && own[2].Data.NumConnections == 1
		})
		usage, err := sysclient.One(app.OwnStatz(ctx, sysclient.Filter{Server: all[2]}))
		require.NoError(t, err)
		assert.Equal(t, "APP", usage.Accounts[0].Account)
	})

	t.Run("a clean shutdown leaves nobody to wait for", func(t *testing.T) {
		cluster[1].Stop()
		awaitServers(t, cluster[0], 2)
	})
}

func TestDeniedAndDisconnected(t *testing.T) {
	t.Parallel()
	s := newServer(t, "")
	nc := s.Connect(t, as("deaf"))
	deaf := sysclient.NewClient(nc, 100*time.Millisecond)
	for _, f := range []sysclient.Filter{{}, {Server: s.ID()}} {
		eventually(t, func() bool {
			_, err := deaf.Varz(t.Context(), f)
			return errors.Is(err, sysclient.ErrNoSystemAccess)
		})
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := deaf.Varz(ended, sysclient.Filter{})
	require.ErrorIs(t, err, context.Canceled)
	assert.Zero(t, nc.NumSubscriptions())
	nc.Close()
	_, err = deaf.Varz(t.Context(), sysclient.Filter{})
	require.ErrorIs(t, err, core.ErrUnavailable)
}

// cabledLeaf returns a hub that counts a leaf named edge.
func cabledLeaf(t *testing.T) (center *patchbaytest.Server, cut func()) {
	// Servers up to 2.12 ignore no_advertise, and the leaf would find a way around the link.
	config := fmt.Sprintf("server_name: hub\nleafnodes { listen: \"127.0.0.1:-1\", advertise: \"127.0.0.1:%d\" }", patchbaytest.Port(t))
	center = patchbaytest.NewServer(t, patchbaytest.NoJetStream(), patchbaytest.Config(accounts+config))
	link := patchbaytest.NewLink(t, leafAddress(t, center))
	patchbaytest.NewServer(t, patchbaytest.NoJetStream(), patchbaytest.Config(accounts+"server_name: edge\n"+leafOf(link.Addr())))
	sys := sysclient.NewClient(center.Connect(t, as("sys")), 0)
	eventually(t, func() bool {
		z, err := sysclient.One(sys.Statsz(t.Context(), sysclient.Filter{Server: "hub"}))
		return err == nil && z.ActiveServers == 2 && center.NumLeafNodes() == 2
	})
	return center, link.Cut
}

func TestMissingServerIsAnError(t *testing.T) {
	t.Parallel()
	center, cut := cabledLeaf(t)
	sys := sysclient.NewClient(center.Connect(t, as("sys")), time.Second)
	stranger := sysclient.NewClient(center.Connect(t, as("sys")), time.Second)
	eventually(t, func() bool {
		replies, err := sys.Varz(t.Context(), sysclient.Filter{})
		return err == nil && len(replies) == 2
	})
	cut()
	eventually(t, func() bool { return center.NumLeafNodes() == 0 })

	for client, want := range map[*sysclient.Client]sysclient.IncompleteError{sys: {Missing: []string{"edge"}}, stranger: {Unnamed: 1}} {
		replies, err := client.Healthz(t.Context(), sysclient.HealthzOptions{})
		assert.Equal(t, []string{"hub"}, names(replies))
		require.ErrorIs(t, err, sysclient.ErrIncomplete)
		got, _ := errors.AsType[*sysclient.IncompleteError](err)
		assert.Equal(t, want, *got)
	}
	_, err := sys.Varz(t.Context(), sysclient.Filter{Name: "hub"})
	require.NoError(t, err, "the filter leaves the missing server out")
	_, err = sysclient.One(newClient(t, center, "sys").Varz(t.Context(), sysclient.Filter{Server: "hub"}))
	require.NoError(t, err)
}

func TestPages(t *testing.T) {
	t.Parallel()
	s := newServer(t, "")
	sys := newClient(t, s, "sys")
	var conns []*nats.Conn
	var want []string
	for i := range 12 {
		want = append(want, fmt.Sprint("c", i))
		conns = append(conns, s.Connect(t, as("app"), nats.Name(want[i])))
		_, err := conns[i].SubscribeSync("page")
		require.NoError(t, errors.Join(err, conns[i].Flush()))
	}
	for _, limit := range []int{0, 1, 4, 5, 12} {
		page, count := sysclient.Range{Limit: limit}, 0
		for r, err := range sys.Subscriptions(t.Context(), sysclient.SubszOptions{Range: page, Account: "APP", Test: "page"}) {
			require.NoError(t, err)
			assert.Equal(t, "page", r.Data.Subject)
			count++
		}
		assert.Equal(t, 12, count)
		for account, want := range map[string][]string{"": {"APP", "IDLE"}, "IDLE": {"IDLE"}, "NONE": nil} {
			var got []string
			for r, err := range sys.JetStreamAccounts(t.Context(), sysclient.JszOptions{Range: page, Account: account}) {
				require.NoError(t, err)
				got = append(got, r.Data.Name)
			}
			assert.Equal(t, want, got)
		}
	}

	// Each connection closes once it is listed, so every page shifts the rest forward.
	var got []string
	for r, err := range sys.Connections(t.Context(), sysclient.ConnzOptions{Range: sysclient.Range{Limit: 3}, Account: "APP"}) {
		require.NoError(t, err)
		conns[len(got)].Close()
		got = append(got, r.Data.Name)
		eventually(t, func() bool { return s.NumClients() == 1+len(conns)-len(got) })
	}
	assert.Equal(t, want, got)

	for _, err := range newClient(t, s, "app").Connections(t.Context(), sysclient.ConnzOptions{}) {
		got = append(got[:0], core.AsError(err).Name)
	}
	assert.Equal(t, []string{sysclient.ErrNoSystemAccess.Name}, got)
}

func TestEveryQueryEndsByItsDeadlineOnAStalledConnection(t *testing.T) {
	t.Parallel()
	link := newServer(t, "").Link(t)
	nc := link.Connect(t, as("sys"))
	sys := sysclient.NewClient(nc, time.Hour)
	link.Stall(t, nc)
	for name, query := range map[string]func(context.Context) error{
		"Varz": func(ctx context.Context) error { _, err := sys.Varz(ctx, sysclient.Filter{}); return err },
		"User": func(ctx context.Context) error { _, err := sys.User(ctx); return err },
		"Watch": func(ctx context.Context) error {
			return sys.Watch(ctx, sysclient.WatchConfig{}, func(sysclient.Event) {})
		},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		require.ErrorIs(t, query(ctx), context.DeadlineExceeded, name)
		cancel()
	}
}
