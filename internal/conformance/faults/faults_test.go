package faults

import (
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

// timeout is long enough that only a lost call reaches it.
const timeout = 5 * time.Second

var always time.Time

func TestARollingRestartLosesNoCall(t *testing.T) {
	eachShape(t, shape{leaf, 20 * ms, false}, func(t *testing.T, s shape) {
		l := newLedger(s.start(t, patchbaytest.NoJetStream()))
		replica := func() *core.Host { return l.host("worker", l.dial(l.nearURL), l.serve(briefly)) }
		replicas, caller := []*core.Host{replica(), replica()}, l.host("caller", l.dial(l.farURL))
		l.follow(caller, 2)
		end := l.load(caller, timeout)
		for range 3 {
			fresh := replica()
			l.awaitAnswer(replicas[0], fresh)
			l.stop(replicas[0])
			replicas = append(replicas[1:], fresh)
		}
		l.awaitAnswer(replicas...)
		end()
		assert.Empty(t, l.failures(always))
	})
}

func TestAKilledReplicaCostsOnlyTheCallsThatWereOnTheirWay(t *testing.T) {
	eachShape(t, shape{cluster, 20 * ms, true}, func(t *testing.T, s shape) {
		l := newLedger(s.start(t, patchbaytest.NoJetStream()))
		victim, survivor := l.linkedHost("worker", l.nearURL, l.serve(briefly)), l.host("worker", l.dial(l.nearURL), l.serve(briefly))
		// The idle caller has had no call fail, so it still counts on the victim.
		busy, idle := l.host("caller", l.dial(l.farURL)), l.host("caller", l.dial(l.farURL))
		l.follow(busy, 2)
		l.follow(idle, 2)
		endBusy := l.load(busy, 3*time.Second)
		l.awaitAnswer(victim.Host, survivor)
		l.kill(victim)
		killed, endIdle := time.Now(), l.load(idle, timeout)
		l.awaitCalls(100)
		endBusy()
		endIdle()
		assert.Empty(t, l.failures(killed))
	})
}

func TestAFrozenReplicaIsSetAsideAndTriedAgain(t *testing.T) {
	eachShape(t, shape{oneServer, 20 * ms, false}, func(t *testing.T, s shape) {
		l := newLedger(s.start(t, patchbaytest.NoJetStream()))
		victim, survivor := l.linkedHost("worker", l.nearURL, l.serve(briefly)), l.host("worker", l.dial(l.nearURL), l.serve(briefly))
		caller := l.host("caller", l.dial(l.farURL))
		l.follow(caller, 2)
		const timeout, quick = 3 * time.Second, 500 * ms
		end := l.load(caller, timeout)
		l.awaitAnswer(survivor)
		// Its quickest call is the victim's measure of how late the others are.
		l.eventually("a quick answer", func() bool {
			return len(l.where(func(r record) bool { return r.replica == victim.ID() && r.ended.Sub(r.began) < quick })) > 0
		})
		victim.link.Freeze()
		frozen := time.Now()
		l.eventually("two calls to time out", func() bool {
			return len(l.where(func(r record) bool { return r.err != nil && r.began.After(frozen) && len(r.ran) == 0 })) >= 2
		})
		noticed := time.Now()
		l.awaitCalls(100)
		end()
		failed := l.where(func(r record) bool { return r.err != nil && r.began.After(noticed) })
		assert.Less(t, len(failed), 15, "of 100 calls, where its share is 50")

		thawed := time.Now()
		victim.link.Heal()
		end = l.load(caller, timeout)
		l.awaitAnswer(victim.Host)
		end()
		assert.Zero(t, len(l.where(func(r record) bool {
			return r.ended.Before(thawed.Add(-quick)) && len(r.ran) > 0 && r.ran[0].After(thawed)
		})), "calls ran long after their deadline")
	})
}

func TestRepliesOutliveAShortReconnect(t *testing.T) {
	eachShape(t, shape{gateway, 20 * ms, false}, func(t *testing.T, s shape) {
		l, proceed := newLedger(s.start(t, patchbaytest.NoJetStream())), make(chan struct{})
		service, caller := l.linkedHost("worker", l.nearURL, l.serve(func() { <-proceed })), l.linkedHost("caller", l.farURL)
		finish := sync.OnceFunc(func() { close(proceed) })
		defer finish()
		l.follow(caller.Host, 1)
		var calls sync.WaitGroup
		for range 10 {
			calls.Go(func() { l.call(caller.Host, patience/2) })
		}
		l.eventually("the calls to run", func() bool { return len(l.where(func(r record) bool { return len(r.ran) > 0 })) == 10 })

		// The caller is back before the replies are sent. The service is away when its handlers return.
		l.interrupt(caller, func() {})
		l.interrupt(service, func() {
			finish()
			l.eventually("the handlers to return", func() bool { return service.Routes()[0].Stats().Calls == 10 })
		})
		calls.Wait()
		assert.Empty(t, l.failures(always))

		l.load(caller.Host, timeout)
		l.awaitAnswer(service.Host)
	})
}

func (n *network) interrupt(h linked, meanwhile func()) {
	h.link.Cut()
	n.eventually("the disconnect", h.Conn().IsReconnecting)
	meanwhile()
	h.link.Heal()
	n.eventually("the reconnect", func() bool { return h.Conn().IsConnected() && h.Conn().Flush() == nil })
	n.settle()
}

func TestLameDuckModeOfTheServicesServerLosesNoCall(t *testing.T) {
	eachShape(t, shape{cluster, 20 * ms, false}, func(t *testing.T, s shape) {
		testLameDuck(t, s, func(n *network) *patchbaytest.Server { return n.near })
	})
}

func TestLameDuckModeOfTheCallersServerLosesNoCall(t *testing.T) {
	eachShape(t, shape{leaf, 20 * ms, true}, func(t *testing.T, s shape) {
		testLameDuck(t, s, func(n *network) *patchbaytest.Server { return n.far })
	})
}

func testLameDuck(t *testing.T, s shape, choose func(*network) *patchbaytest.Server) {
	const grace = 3 * time.Second
	l := newLedger(s.start(t, patchbaytest.NoJetStream(), patchbaytest.Options(func(o *server.Options) {
		o.LameDuckGracePeriod, o.LameDuckDuration = grace, grace+100*ms
	})))
	nearFirst, farFirst := l.nearURL+","+l.farURL, l.farURL+","+l.nearURL
	if s.layout == oneServer {
		nearFirst, farFirst = l.nearURL, l.farURL
	}
	replica := func() *core.Host { return l.host("worker", l.dial(nearFirst), l.serve(briefly)) }
	replicas, caller := []*core.Host{replica(), replica()}, l.host("caller", l.dial(farFirst))
	l.follow(caller, 2)
	end := l.load(caller, timeout)
	l.awaitAnswer(replicas...)
	duck, warned := choose(l.network), time.Now()
	duck.LameDuckShutdown()
	duck.WaitForShutdown()

	if s.layout == oneServer {
		// With nowhere to go, the hosts must stay for as long as they may, and come back.
		duck.Restart()
		l.awaitAnswer(replicas...)
		end()
		assert.Zero(t, len(l.where(func(r record) bool { return r.err != nil && r.began.Before(warned.Add(grace/2)) })), l.failures(always))
		return
	}
	l.awaitAnswer(replicas[0])
	l.awaitCalls(20)
	end()
	assert.Empty(t, l.failures(always))
}

// The ledger makes this test's main assertions.
func TestFlappingLinksNeverRunACallTwice(t *testing.T) {
	eachShape(t, shape{oneServer, 20 * ms, false}, func(t *testing.T, s shape) {
		l := newLedger(s.start(t, patchbaytest.NoJetStream()))
		hosts := []linked{l.linkedHost("caller", l.farURL)}
		for range 2 {
			hosts = append(hosts, l.linkedHost("worker", l.nearURL, l.serve(briefly)))
		}
		l.follow(hosts[0].Host, 2)
		end, random := l.load(hosts[0].Host, 2*time.Second), rand.New(rand.NewPCG(1, 2))
		for range 12 {
			link := hosts[random.IntN(len(hosts))].link
			link.Freeze() // so that the cut has something to lose
			l.awaitCalls(1 + random.IntN(10))
			link.Cut()
			link.Heal()
			l.awaitCalls(1 + random.IntN(20))
		}
		l.awaitAnswer(hosts[1].Host, hosts[2].Host)
		end()
	})
}
