package faults

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

type job struct{ N int }

var work = core.Define[job, string]("topic:work")

// record is what became of one call.
type record struct {
	began, ended time.Time
	ran          []time.Time
	replica      string // that answered
	err          error
}

// ledger accounts for every call of a test, on both sides.
type ledger struct {
	*network
	mu      sync.Mutex
	records []record
}

// newLedger checks at the end of the test that no call ran twice, and that NotRun never lied.
func newLedger(n *network) *ledger {
	l := &ledger{network: n}
	n.Cleanup(func() {
		assert.Empty(n, l.where(func(r record) bool { return len(r.ran) > 1 }), "calls ran twice")
		assert.Empty(n, l.where(func(r record) bool { return len(r.ran) > 0 && core.NotRun(r.err) }), "calls ran that were said not to")
	})
	return l
}

// serve adds the action, whose handler calls during before it answers.
func (l *ledger) serve(during func()) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := work.Add(h, func(_ context.Context, j job) (string, error) {
			l.mu.Lock()
			l.records[j.N].ran = append(slices.Clip(l.records[j.N].ran), time.Now())
			l.mu.Unlock()
			during()
			return h.ID(), nil
		})
		return err
	}
}

func briefly() { time.Sleep(30 * ms) }

func (l *ledger) call(caller *core.Host, timeout time.Duration) {
	l.mu.Lock()
	n := len(l.records)
	l.records = append(l.records, record{began: time.Now()})
	l.mu.Unlock()
	replica, err := work.Act(context.Background(), caller, job{n}, core.Timeout(timeout))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records[n].ended, l.records[n].replica, l.records[n].err = time.Now(), replica, err
}

// load makes a hundred calls a second. The function that it returns stops that and waits for them.
func (l *ledger) load(caller *core.Host, timeout time.Duration) (end func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var calls sync.WaitGroup
	calls.Go(func() {
		for tick := time.Tick(10 * ms); ctx.Err() == nil; <-tick {
			calls.Go(func() { l.call(caller, timeout) })
		}
	})
	end = func() {
		cancel()
		calls.Wait()
	}
	l.Cleanup(end)
	return end
}

func (l *ledger) where(fits func(record) bool) (found []record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.records {
		if fits(r) {
			found = append(found, r)
		}
	}
	return found
}

// failures counts, by their error, the failed calls that began after a time.
func (l *ledger) failures(since time.Time) map[string]int {
	counts := map[string]int{}
	for _, r := range l.where(func(r record) bool { return r.err != nil && r.began.After(since) }) {
		counts[fmt.Sprintf("%v (not run: %t)", r.err, core.NotRun(r.err))]++
	}
	return counts
}

// awaitAnswer waits until each replica has answered a call that begins from now on.
func (l *ledger) awaitAnswer(replicas ...*core.Host) {
	l.Helper()
	since := time.Now()
	for _, h := range replicas {
		l.eventually("a replica to answer", func() bool {
			return len(l.where(func(r record) bool { return r.replica == h.ID() && r.began.After(since) })) > 0
		})
	}
}

// awaitCalls waits until count more calls have begun.
func (l *ledger) awaitCalls(count int) {
	l.Helper()
	since := time.Now()
	l.eventually("more calls", func() bool { return len(l.where(func(r record) bool { return r.began.After(since) })) >= count })
}

// follow returns once the caller knows a number of replicas, and so calls them directly.
func (l *ledger) follow(caller *core.Host, replicas int) {
	l.Helper()
	l.eventually("the caller to know the replicas", func() bool {
		instances, _ := caller.Instances(l.Context(), work.Pattern(), nil)
		return len(instances) == replicas
	})
}
