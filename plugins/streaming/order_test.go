package streaming_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

// books checks that each key's numbers are handled in order, and one at a time.
type books struct {
	t       *testing.T
	repeats bool // a crash may repeat some

	mu      sync.Mutex
	last    map[string]int
	running map[string]bool
	done    int
}

func newBooks(t *testing.T) *books {
	return &books{t: t, last: map[string]int{}, running: map[string]bool{}}
}

func (b *books) enter(o Order, work func() error) error {
	b.mu.Lock()
	assert.False(b.t, b.running[o.ID], "two of key %s run at once", o.ID)
	if next := b.last[o.ID] + 1; o.Cents > next || o.Cents < next && !b.repeats {
		b.t.Errorf("key %s got %d, and %d is next", o.ID, o.Cents, next)
	}
	b.running[o.ID] = true
	b.mu.Unlock()
	err := work()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.running[o.ID] = false; err == nil && o.Cents > b.last[o.ID] {
		b.last[o.ID] = o.Cents
		b.done++
	}
	return err
}

// await waits for n messages, for as long as there is progress.
func (b *books) await(n int) {
	b.t.Helper()
	for done := 0; done < n; {
		before := done
		waitFor(b.t, "ordered messages", func() bool {
			b.mu.Lock()
			defer b.mu.Unlock()
			done = b.done
			return done > before
		})
	}
}

// place publishes the numbers from first to last for each key.
func (s service) place(keys, first, last int) {
	var receipt *streaming.Receipt
	for n := first; n <= last; n++ {
		for key := range keys {
			receipt = Placed.PublishAsync(s.Context(), s.host, Order{strconv.Itoa(key), n})
		}
	}
	_, err := receipt.Wait()
	require.NoError(s, err)
}

func (s service) ordered(o streaming.Subscription, handle func(context.Context, Order) error) *streaming.Sub {
	s.Helper()
	o.OrderBy = "field:id"
	sub, err := Placed.Subscribe(s.Context(), s.host, o, handle)
	require.NoError(s, err)
	return sub
}

func TestOrderHoldsOverReplicasRetriesAndDeploys(t *testing.T) {
	const keys, each, deploys = 8, 20, 5
	w, b := newWorld(t), newBooks(t)
	source, workers := w.service("source"), &seen[int]{}
	var subs []*streaming.Sub
	deploy := func(replica int) {
		subs = append(subs, w.service("a").ordered(streaming.Subscription{Concurrency: 2, Backoff: soon, AckWait: time.Hour, MaxAttempts: 5}, func(ctx context.Context, o Order) error {
			return b.enter(o, func() error {
				workers.add(replica)
				time.Sleep(time.Millisecond)
				if d := streaming.DeliveryFrom(ctx); rand.New(rand.NewPCG(d.Sequence, 1)).IntN(10) == 0 && d.Attempt < 3 {
					return errFailed
				}
				return nil
			})
		}))
	}
	deploy(0)
	deploy(1)
	for i := range deploys {
		deploy(i + 2)
		source.place(keys, i*each+1, (i+1)*each)
		b.await(keys * (i*each + each/2))
		require.NoError(t, subs[i].Close(t.Context())) // the oldest, which leads
	}
	b.await(keys * each * deploys)
	source.settle()
	assert.Empty(t, source.letters())
	assert.Contains(t, workers.all(), deploys+1, "a member that never led has worked")
}

func TestOrderHoldsWhenAMemberDies(t *testing.T) {
	for victim, name := range []string{"leader", "follower"} {
		t.Run(name, func(t *testing.T) {
			const keys, each = 6, 40
			w, b := newWorld(t), newBooks(t)
			b.repeats = true
			var runs [2]atomic.Int64
			for i := range runs {
				s := w.service("a")
				s.ordered(streaming.Subscription{Concurrency: 2, AckWait: 2 * time.Second}, func(_ context.Context, o Order) error {
					if s.host.Conn().IsClosed() { // a dead process runs nothing
						return errFailed
					}
					return b.enter(o, func() error {
						if runs[i].Add(1) == 10 && i == victim {
							s.host.Conn().Close()
						}
						time.Sleep(5 * time.Millisecond)
						return nil
					})
				})
			}
			source := w.service("source")
			source.place(keys, 1, each)
			b.await(keys * each)
			assert.GreaterOrEqual(t, runs[victim].Load(), int64(10))
			assert.Empty(t, source.letters())
		})
	}
}

func TestOrderHoldsWhenTheLeaderIsCutOffAndReturns(t *testing.T) {
	const keys, each = 4, 100
	w, b := newWorld(t), newBooks(t)
	b.repeats = true
	link := w.server.Link(t)
	nc, err := nats.Connect(link.URL(), nats.MaxReconnects(-1))
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	for _, s := range []service{serviceOn(t, nc, "a"), w.service("a")} {
		s.ordered(streaming.Subscription{AckWait: time.Second}, func(_ context.Context, o Order) error {
			return b.enter(o, func() error { time.Sleep(2 * time.Millisecond); return nil })
		})
	}
	source := w.service("source")
	source.place(keys, 1, each)
	b.await(20)
	link.Freeze()
	b.await(keys * each)
	link.Heal()
	source.place(keys, each+1, 2*each)
	b.await(2 * keys * each)
}

func TestAFailingKeyHoldsUpOnlyItself(t *testing.T) {
	const behind = 1500 // more than other subscriptions have in flight, and more bytes than a process keeps
	type large struct {
		Order
		Text string `json:"text"`
	}
	w, b, event := newWorld(t), newBooks(t), streaming.Define[large]("large")
	s, text := w.service("a"), strings.Repeat("x", 8<<10)
	var mended atomic.Bool
	o := streaming.Subscription{OrderBy: "field:id", MaxAttempts: -1, Backoff: soon, MaxBackoff: 10 * soon}
	_, err := event.Subscribe(t.Context(), s.host, o, func(_ context.Context, m large) error {
		return b.enter(m.Order, func() error {
			if assert.Len(t, m.Text, len(text)); m.ID == "bad" && !mended.Load() {
				return errFailed
			}
			return nil
		})
	})
	require.NoError(t, err)
	for n := 1; n <= behind; n++ {
		event.PublishAsync(t.Context(), s.host, large{Order{"bad", n}, text})
	}
	event.PublishAsync(t.Context(), s.host, large{Order{"good", 1}, text})
	b.await(1)
	mended.Store(true)
	b.await(behind + 1)
}

func TestOrderWaitsForManualAcknowledgementsAndDeadLetters(t *testing.T) {
	w, got := newWorld(t), &seen[int]{}
	s := w.service("a")
	for _, member := range []service{s, w.service("a")} {
		member.handle(streaming.Subscription{OrderBy: "subject", ManualAck: true, Concurrency: 2}, func(ctx context.Context, n int) error {
			d := streaming.DeliveryFrom(ctx)
			time.AfterFunc(time.Duration(n%3)*time.Millisecond, func() {
				if got.add(n); n == 7 && !d.Replayed {
					assert.NoError(t, d.Fail(streaming.Permanent(errFailed)))
				} else {
					assert.NoError(t, d.Ack())
				}
			})
			return nil
		})
	}
	s.send(1, 40)
	s.settle()
	_, err := s.Replay(t.Context(), streaming.Filter{})
	require.NoError(t, err)
	assert.Equal(t, append(span(1, 40), 7), got.await(t, 41))
	s.settle()
}

func TestMembersWithAndWithoutOrderTakeTurns(t *testing.T) {
	w, got := newWorld(t), &seen[[2]int]{}
	source := w.service("source")
	member := func(id int, orderBy string) *streaming.Sub {
		return w.service("a").handle(streaming.Subscription{OrderBy: orderBy}, func(ctx context.Context, n int) error { return got.handle(ctx, [2]int{id, n}) })
	}
	running := member(0, "")
	var want [][2]int
	for id, orderBy := range []string{"subject", "", "subject"} {
		source.send(0, 0)
		got.await(t, len(want)+1)
		next := member(id+1, orderBy)
		source.send(1, 20)
		for n := range 21 {
			want = append(want, [2]int{id, n})
		}
		require.Equal(t, want, got.await(t, len(want)))
		source.settle()
		require.NoError(t, running.Close(t.Context()))
		running = next
	}
}

func TestAMisspeltKeyFieldIsRefused(t *testing.T) {
	type wrapped struct {
		Order
		Inner  struct{ Deep string } `json:"inner"`
		Hidden string                `json:"-"`
		Plain  string
	}
	s, event := newWorld(t).service("a"), streaming.Define[*wrapped]("wrapped")
	for _, name := range []string{"id", "inner", "Plain", "ID", "Order", "Deep", "Hidden"} {
		_, err := event.Subscribe(t.Context(), s.host, streaming.Subscription{Group: name, OrderBy: "field:" + name}, new(seen[*wrapped]).handle)
		if slices.Contains([]string{"id", "inner", "Plain"}, name) {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, "only [id, cents, inner, Plain]")
		}
	}
	// Without a type, the messages tell.
	_, err := streaming.Define[map[string]int]("maps").Subscribe(t.Context(), s.host, streaming.Subscription{OrderBy: "field:user"}, new(seen[map[string]int]).handle)
	require.NoError(t, err)
	for key, want := range []error{core.ErrInvalid, nil} {
		_, err = s.Publish(t.Context(), "maps", map[string]int{[]string{"usr", "user"}[key]: 1})
		require.NoError(t, err)
		s.awaitHealth(want)
	}
}
