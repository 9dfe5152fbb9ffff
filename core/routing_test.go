package core_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func requireSpecialCase(t *testing.T, plain *nats.Conn, hosts ...*core.Host) {
	t.Helper()
	for range 10 {
		for _, h := range hosts {
			requireAnswer(t, "DE", h, german)
			requireAnswer(t, "any", h, general+",country:FR")
		}
		require.Equal(t, `"DE"`, string(request(t, plain, "tax", `{"country":"DE","cmd":"rate"}`).Data))
		require.Equal(t, `"any"`, string(request(t, plain, "tax", `{"cmd":"rate"}`).Data))
	}
}

func TestSpecialCaseWinsWhateverTheOrder(t *testing.T) {
	t.Parallel()
	one := func(t *testing.T) []*patchbaytest.Server { s := newServer(t); return []*patchbaytest.Server{s, s, s} }
	cluster := func(t *testing.T) []*patchbaytest.Server {
		return patchbaytest.NewCluster(t, patchbaytest.NoJetStream())
	}
	for where, servers := range map[string]func(*testing.T) []*patchbaytest.Server{"server": one, "cluster": cluster, "leaf": hubAndLeaf} {
		for _, order := range []string{"general first", "special first", "together"} {
			t.Run(where+"/"+order, func(t *testing.T) {
				s := servers(t)
				caller, hosts := s[2].Host(t, "caller"), []*core.Host{s[0].Host(t, "tax"), s[1].Host(t, "tax-de")}
				add := func(i int) { assert.NoError(t, []setup{says(general, "any"), says(german, "DE")}[i](hosts[i])) }
				switch order {
				case "general first":
					add(0)
					eventuallyAnswers(t, "any", caller, german) // NATS does not confirm that a subscription has reached other servers
					learn(t, caller, "tax")
					add(1)
				case "special first":
					add(1)
					eventuallyAnswers(t, "DE", s[0].Host(t, "bystander"), german)
					add(0)
				default:
					if together(2, add); where != "server" { // each may have asked before the other's subscription had spread
						eventuallyAnswers(t, "DE", hosts[0], german)
						eventuallyAnswers(t, "any", hosts[1], general)
					}
				}
				requireSpecialCase(t, s[2].Connect(t), hosts[0], hosts[1], caller)
			})
		}
	}
}

func hubAndLeaf(t *testing.T) []*patchbaytest.Server {
	port := patchbaytest.Port(t)
	hub := newServer(t, patchbaytest.Options(func(o *server.Options) {
		o.LeafNode.Host, o.LeafNode.Port = "127.0.0.1", port
	}))
	leaf := newServer(t, patchbaytest.Config(fmt.Sprintf(`leafnodes { remotes = [{url: "nats://127.0.0.1:%d"}] }`, port)))
	eventually(t, func() bool { return hub.NumLeafNodes() == 1 && leaf.NumLeafNodes() == 1 })
	return []*patchbaytest.Server{hub, leaf, leaf}
}

func TestHostsTogetherChooseAsOneHostWould(t *testing.T) {
	t.Parallel()
	rnd := rand.New(rand.NewPCG(3, 4))
	pick := func(from ...string) string { return from[rnd.IntN(len(from))] }
	fields := func(values ...string) (text string) {
		for _, key := range []string{"cmd", "a", "b"} {
			if rnd.IntN(2) == 0 {
				text += "," + key + ":" + pick(values...)
			}
		}
		return text
	}
	for range 3 {
		s, single := newServer(t), patchbaytest.Host(t)
		setups := make([][]setup, 4)
		var runs atomic.Int64
		for range 40 {
			pattern := "topic:" + pick("t.a", "t.b", "t.*", "t.>", "*.a") + fields("1", "x", "xy", "/^x/")
			if says(pattern, pattern)(single) == nil {
				i := rnd.IntN(len(setups))
				setups[i] = append(setups[i], route(pattern, func(context.Context, *core.Request) (any, error) {
					runs.Add(1)
					return pattern, nil
				}))
			}
		}
		hosts := make([]*core.Host, len(setups))
		together(len(hosts), func(i int) { hosts[i] = s.Host(t, name("s", i), setups[i]...) })
		hosts = append(hosts, s.Host(t, "caller"), patchbaytest.Start(t, core.Config{Conn: s.Connect(t), TopicOnly: true}))
		var answered int64
		for range 300 {
			act := "topic:" + pick("t.a", "t.b", "t.c.d", "u.a") + fields("1", "x", "xy", "z")
			want, wantErr := ask(single, act, nil)
			got, err := ask(hosts[rnd.IntN(len(hosts))], act, nil)
			require.Equal(t, want, got, "%s: %v", act, err)
			if wantErr == nil {
				answered++
			} else {
				require.ErrorIs(t, err, core.ErrNotFound)
			}
		}
		assert.Equal(t, answered, runs.Load())
		assert.Greater(t, answered, int64(100))
	}
}

func requireReserved(t *testing.T, hosts ...*core.Host) {
	t.Helper()
	for _, h := range hosts {
		_, err := ask(h, german, nil)
		require.ErrorIs(t, err, core.ErrUnavailable)
		require.ErrorContains(t, err, `"tax-de"`)
		assert.True(t, core.NotRun(err))
	}
}

func TestReservation(t *testing.T) {
	t.Parallel()
	type world struct {
		*patchbaytest.Server
		tax, de, caller *core.Host
	}
	stop := func(t *testing.T, h *core.Host) { require.NoError(t, h.Stop(t.Context())) }
	for title, test := range map[string]func(*testing.T, world){
		"lasts until the service is back": func(t *testing.T, w world) {
			stop(t, w.de)
			requireReserved(t, w.tax, w.caller, w.Host(t, "new-caller"))
			w.Host(t, "tax-de", says(german, "DE"))
			requireSpecialCase(t, w.Connect(t), w.tax, w.caller)
		},
		"outlives a rolling restart of the others": func(t *testing.T, w world) {
			stop(t, w.de)
			next := w.Host(t, "tax", says(general, "any"))
			stop(t, w.tax)
			requireReserved(t, next, w.caller)
		},
		"names the service when nobody is left": func(t *testing.T, w world) {
			stop(t, w.tax)
			stop(t, w.de)
			eventually(t, func() bool { _, err := ask(w.caller, german, nil); return errors.Is(err, core.ErrUnavailable) })
			requireReserved(t, w.caller)
		},
		"ends with Remove on the last holder": func(t *testing.T, w world) {
			twin := w.Host(t, "tax-de", says(german, "DE"))
			require.NoError(t, w.de.Routes()[0].Remove(t.Context()))
			requireSpecialCase(t, w.Connect(t), w.tax, w.de, w.caller)
			require.NoError(t, twin.Routes()[0].Remove(t.Context()))
			for _, h := range []*core.Host{w.caller, w.tax, twin} {
				requireAnswer(t, "any", h, german)
			}
			require.NoError(t, says(german, "DE")(twin))
			requireSpecialCase(t, w.Connect(t), w.tax, w.caller)
		},
		"ends when the service comes back without the topic": func(t *testing.T, w world) {
			stop(t, w.de)
			requireReserved(t, w.tax)
			w.Host(t, "tax-de", says("topic:other", ""))
			requireAnswer(t, "any", w.caller, german)
		},
		"never starts when a deploy drops the pattern": func(t *testing.T, w world) {
			w.Host(t, "tax-de", says("topic:tax,cmd:other", ""))
			requireAnswer(t, "DE", w.caller, german)
			stop(t, w.de)
			requireAnswer(t, "any", w.caller, german)
		},
		"never starts when a deploy moves the pattern": func(t *testing.T, w world) {
			w.Host(t, "tax-eu", says(german, "DE"))
			stop(t, w.de)
			requireSpecialCase(t, w.Connect(t), w.tax, w.caller)
		},
		"holds if the new holder dies just after a move": func(t *testing.T, w world) {
			old := w.Host(t, "old", says(german, "DE"))
			require.NoError(t, old.Routes()[0].Remove(t.Context()))
			clients := w.NumClients()
			w.de.Conn().Close()
			eventually(t, func() bool { return w.NumClients() < clients })
			requireReserved(t, w.tax, w.caller)
		},
		"is not ended by an older replica": func(t *testing.T, w world) {
			require.NoError(t, w.de.Routes()[0].Remove(t.Context()))
			stop(t, w.Host(t, "tax-de", says(german, "DE")))
			requireReserved(t, w.tax, w.caller)
		},
		"ends when it is retired": func(t *testing.T, w world) {
			admin := w.Host(t, "admin")
			require.ErrorContains(t, admin.Retire(t.Context(), german), "is running")
			stop(t, w.de)
			entries, err := w.Host(t, "viewer").Table(t.Context(), "tax")
			require.NoError(t, err)
			assert.Equal(t, []core.Entry{
				{Pattern: german, ReservedFor: "tax-de"},
				{Pattern: general, Holders: []core.Instance{{ID: w.tax.ID(), Service: "tax"}}},
			}, entries)
			require.NoError(t, admin.Retire(t.Context(), german))
			requireAnswer(t, "any", w.caller, german)
			require.ErrorIs(t, admin.Retire(t.Context(), german), core.ErrInvalid)
		},
	} {
		t.Run(title, func(t *testing.T) {
			s := newServer(t)
			w := world{s, s.Host(t, "tax", says(general, "any")), s.Host(t, "tax-de", says(german, "DE")), s.Host(t, "caller")}
			learn(t, w.caller, "tax")
			test(t, w)
		})
	}
}

func TestLoadSpreadsOverReplicas(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	var replicas []*core.Host
	for range 4 {
		replicas = append(replicas, s.Host(t, "tax", says(general, "any")))
	}
	caller := s.Host(t, "caller")
	learn(t, caller, "tax")
	before := caller.Conn().Stats().OutMsgs
	together(256, func(int) {
		for range 20 {
			_, err := ask(caller, general, nil)
			assert.NoError(t, err)
		}
	})
	for _, h := range replicas {
		assert.InDelta(t, 0.25, float64(h.Routes()[0].Stats().Calls)/(256*20), 0.1)
	}
	assert.Less(t, caller.Conn().Stats().OutMsgs-before, uint64(256*20), "no calls shared a message")
}

func TestTopicOnlyKeepsCallsVisible(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	patchbaytest.Start(t, core.Config{Name: "tax", Conn: s.Connect(t), TopicOnly: true}, says(general, "any"))
	caller := s.Host(t, "caller")
	learn(t, caller, "tax")
	watch, err := caller.Conn().SubscribeSync("tax")
	require.NoError(t, err)
	requireAnswer(t, "any", caller, general)
	msg, err := watch.NextMsg(wait)
	require.NoError(t, err)
	assert.JSONEq(t, `{"cmd":"rate"}`, string(msg.Data))
}

func TestActionsInDifferentQueueGroupsRunOnce(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	tax, de := s.Host(t, "tax", says(general, "any", core.Queue("q"))), s.Host(t, "tax-de", says(german, "DE"))
	requireSpecialCase(t, s.Connect(t), s.Host(t, "caller"))
	for _, h := range []*core.Host{tax, de} {
		require.NoError(t, h.Stop(t.Context()))
	}
	assert.EqualValues(t, 20, de.Routes()[0].Stats().Calls)
	assert.EqualValues(t, 20, tax.Routes()[0].Stats().Calls)
}

func TestLocalRoutesStayLocal(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	h := s.Host(t, "tax", says(general, "any"), says(german, "private", core.Local()), says("topic:admin", "ok", core.Local()))
	caller := s.Host(t, "caller")
	requireAnswer(t, "private", h, german)
	requireAnswer(t, "any", caller, german)
	var got string
	require.NoError(t, caller.Act(t.Context(), german, nil, &got, core.To(h.ID())))
	assert.Equal(t, "any", got)
	require.NoError(t, h.Act(t.Context(), german, nil, &got, core.Attach(driver.External)))
	assert.Equal(t, "any", got)
	require.ErrorIs(t, caller.Act(t.Context(), "topic:admin", nil, nil), core.ErrUnavailable)
	require.ErrorIs(t, caller.Act(t.Context(), general, nil, nil, core.Local()), core.ErrUnavailable)
	require.Error(t, h.Act(t.Context(), "topic:admin", nil, nil, core.Attach(driver.External)))
}

func TestInstancesAndExplain(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	tax, de := s.Host(t, "tax", says(general, "any"), says("topic:tax,cmd:list", "")), s.Host(t, "tax-de", says(german, "DE"))
	caller := s.Host(t, "caller")
	list, err := caller.Instances(t.Context(), german, nil)
	require.NoError(t, err)
	assert.ElementsMatch(t, []core.Instance{{ID: tax.ID(), Service: "tax"}, {ID: de.ID(), Service: "tax-de"}}, list)
	verdicts, err := caller.Driver().Explain(t.Context(), general, object{"country": "DE"})
	require.NoError(t, err)
	require.Len(t, verdicts, 3)
	assert.True(t, verdicts[0].Wins)
	assert.Equal(t, `"cmd" is not list`, verdicts[1].Reason)
	assert.Equal(t, "it fits, but it has fewer fields", verdicts[2].Reason)
	require.NoError(t, de.Stop(t.Context()))
	require.ErrorIs(t, caller.Act(t.Context(), german, nil, nil, core.To(de.ID())), core.ErrUnavailable)
}

func TestATableLargerThanAMessage(t *testing.T) {
	t.Parallel()
	s := newServer(t, patchbaytest.Config("max_payload: 4096"))
	var many []setup
	for i := range 500 {
		many = append(many, says(name("topic:tax,cmd:c", i), name("c", i)))
	}
	first := s.Host(t, "first", says(general, "any"))
	s.Host(t, "many", many...)
	last := s.Host(t, "last", says(german, "DE"))
	for _, h := range []*core.Host{first, last} {
		entries, err := h.Table(t.Context(), "tax")
		require.NoError(t, err)
		assert.Len(t, entries, 502)
		requireAnswer(t, "c499", h, "topic:tax,cmd:c499")
	}
	assert.Contains(t, string(request(t, s.Connect(t), "$SRV.INFO.many", "").Data), wire.InfoOmitted)
}

func TestACallerFollowsABoundedNumberOfTopics(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.Host(t, "users", says("topic:user.*", "ok"))
	caller := s.Host(t, "caller")
	together(8, func(i int) {
		for j := range 400 {
			assert.NoError(t, caller.Act(t.Context(), fmt.Sprintf("topic:user.%d-%d", i, j), nil, nil, core.Timeout(time.Minute)))
		}
	})
	assert.Less(t, caller.Conn().NumSubscriptions(), 3*1024+20)
}
