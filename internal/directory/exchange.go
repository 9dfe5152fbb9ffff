package directory

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/internal/wire"
)

// wildWindow is how long a wildcard topic's hosts get to answer. For other
// topics the server says at once when there are none.
const wildWindow = 150 * time.Millisecond

// exchange collects the answers to one message. Directory.mu guards it.
type exchange struct {
	reply    string
	only     string // the op that counts as an answer, if not any
	wake     chan struct{}
	nobody   bool
	answered map[string]bool // by host
	roster   map[peer]bool   // who the answers say is there
}

func (d *Directory[T]) newExchange() (x *exchange, done func()) {
	x = &exchange{
		reply: d.inbox + "." + rand.Text()[:12], wake: make(chan struct{}, 1),
		answered: map[string]bool{}, roster: map[peer]bool{},
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.exchanges[x.reply] = x
	return x, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.exchanges, x.reply)
	}
}

func (x *exchange) signal() {
	select {
	case x.wake <- struct{}{}:
	default:
	}
}

// await waits until done, which runs under the read lock, or until limit. It
// calls nudge each tick meanwhile.
func (d *Directory[T]) await(ctx context.Context, x *exchange, limit time.Duration, done func() bool, nudge func()) bool {
	timeout := time.After(limit)
	ticker := time.NewTicker(min(tick, limit/3))
	defer ticker.Stop()
	for {
		d.mu.RLock()
		ok := done()
		d.mu.RUnlock()
		if ok {
			return true
		}
		select {
		case <-x.wake:
		case <-ticker.C:
			nudge()
		case <-timeout:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

func askSubject(topic string) string {
	if isWild(topic) {
		return tellSubject(topic)
	}
	return wire.Subject(wire.Ask, wire.All, topic)
}

// survey learns who holds what on a topic.
func (d *Directory[T]) survey(ctx context.Context, topic string) error {
	x, done := d.newExchange()
	defer done()
	subject, question := askSubject(topic), d.newReport(opAsk, topic, 0)
	if err := d.link.Check(ctx, func() error { return d.send(subject, x.reply, question) }, subject); err != nil {
		return err
	}
	never, idle := func() bool { return false }, func() {}
	if subject == tellSubject(topic) {
		d.await(ctx, x, wildWindow, never, idle)
	} else {
		d.await(ctx, x, patience, func() bool { return x.nobody || len(x.answered) > 0 }, idle)
	}
	silent := func() []peer {
		return slices.DeleteFunc(slices.Collect(maps.Keys(x.roster)), func(p peer) bool {
			m := d.members[p]
			return p.Host == d.cfg.Host || m != nil && m.rev > 0
		})
	}
	d.await(ctx, x, patience, func() bool {
		return !slices.ContainsFunc(silent(), func(p peer) bool { return x.roster[p] })
	}, func() { d.probe(opAsk, topic, locked(d, silent)) })

	// The others may not have noticed yet that these are down, so ask what they held.
	if question.Peers = locked(d, silent); len(question.Peers) > 0 {
		about, done := d.newExchange()
		defer done()
		d.mention(subject, about.reply, question)
		d.await(ctx, about, patience, func() bool { return about.nobody || len(about.answered) >= len(x.answered) }, idle)
	}
	return ctx.Err()
}

func locked[T, V any](d *Directory[T], read func() V) V {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return read()
}

// probe addresses hosts one by one, so that the server says which are gone.
func (d *Directory[T]) probe(op, topic string, peers []peer) {
	for _, p := range peers {
		subject := within(p.Topic, topic)
		d.mention(wire.Subject(wire.Ask, p.Host, subject), d.inbox+"."+p.Host+"."+subject, d.newReport(op, subject, 0))
	}
}

// confirm sends a message and waits for the topic's other hosts to apply it.
// It returns those that did not, for whom it had sent repeat.
func (d *Directory[T]) confirm(ctx context.Context, topic string, send, repeat func(reply string) error) ([]peer, error) {
	x, done := d.newExchange()
	defer done()
	if err := d.link.Check(ctx, func() error { return send(x.reply) }, tellSubject(topic)); err != nil {
		return nil, err
	}
	d.processed()
	missing := func() (peers []peer) {
		for m := range d.membersOn(topic) {
			if !x.answered[m.Host] {
				peers = append(peers, m.peer)
			}
		}
		return peers
	}
	d.await(ctx, x, patience, func() bool { return len(missing()) == 0 }, func() {
		d.probe(opPing, topic, locked(d, missing))
		_ = repeat(x.reply) // the wait ends by itself
	})
	return locked(d, missing), ctx.Err()
}
