package directory

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// answerTime is how long a call waits for another host to clear up a doubt.
const answerTime = 250 * time.Millisecond

// ErrNotReserved is returned for retiring a pattern that is unknown or in use.
var ErrNotReserved = errors.New("the pattern is not reserved")

// keep takes over another host's reservations.
func (d *Directory[T]) keep(r *report, now time.Time) {
	for _, o := range r.routes {
		if d.entries[o.pattern.String()] == nil && d.follows(o.pattern.Topic) {
			e := d.entryFor(o.pattern)
			e.queue = o.Queue
			e.kept = &reservation{service: o.Service, born: now.Add(-o.Age), since: now}
			d.update(e)
		}
	}
}

// serviceIsBack releases what a service has come back without. A replica that
// is older than the last holder proves nothing: it may be the version before.
func (d *Directory[T]) serviceIsBack(r *report, now time.Time) {
	for e := range d.reserved {
		if e.kept.service == r.Service && pattern.Covers(e.pattern.Topic, r.Topic) && !now.Add(-r.Age).Before(e.kept.born) {
			d.release(e)
		}
	}
}

func (d *Directory[T]) retire(r *report) {
	for _, text := range r.Remove {
		if e := d.entries[text]; e != nil && e.pattern.Topic == r.Topic {
			d.release(e)
		}
	}
}

func (d *Directory[T]) askService(service, subject, reply string) {
	d.mention(wire.Subject(wire.Who, service, subject), reply, d.newReport(opAsk, subject, 0))
}

// Recheck asks a reserved route's service whether it is back, with or without the route.
func (d *Directory[T]) Recheck(ctx context.Context, service, subject string) {
	if d.link == nil || !d.link.IsConnected() {
		return
	}
	d.consult(ctx, "who "+service+" "+subject, opHere, func(reply string) { d.askService(service, subject, reply) })
}

// Refresh fetches one host's routes again.
func (d *Directory[T]) Refresh(ctx context.Context, host, subject string) {
	d.consult(ctx, "ask "+host+" "+subject, opFull, func(reply string) {
		d.mention(wire.Subject(wire.Ask, host, subject), reply, d.newReport(opAsk, subject, 0))
	})
}

// consult asks one question and waits for its answer. Concurrent calls with one key share it.
func (d *Directory[T]) consult(ctx context.Context, key, answer string, ask func(reply string)) {
	asked := d.consulting.DoChan(key, func() (any, error) {
		x, done := d.newExchange()
		defer done()
		d.mu.Lock()
		x.only = answer
		d.mu.Unlock()
		ask(x.reply)
		return d.await(d.life, x, answerTime, func() bool { return x.nobody || len(x.answered) > 0 }, func() {}), nil
	})
	select {
	case <-asked:
	case <-ctx.Done():
	}
}

// Retire releases a reserved pattern on every host of its topic. Call it within Visit.
func (d *Directory[T]) Retire(ctx context.Context, p *pattern.Pattern) error {
	if d.link != nil {
		d.checkHolders(ctx, p)
	}
	if err := locked(d, func() error { return d.retirable(p) }); err != nil {
		return err
	}
	order := d.newReport(opRetire, p.Topic, 0)
	order.Remove = []string{p.String()}
	send := func(reply string) error { return d.send(tellSubject(p.Topic), reply, order) }
	missing, err := d.confirm(ctx, p.Topic, send, send)
	if err == nil && len(missing) > 0 {
		err = fmt.Errorf("%d hosts of the topic did not confirm; retire it again when they are back", len(missing))
	}
	return err
}

// checkHolders finds out now whether the holders of p are alive.
func (d *Directory[T]) checkHolders(ctx context.Context, p *pattern.Pattern) {
	since := time.Now()
	unheard := func() (peers []peer) {
		if e := d.entries[p.String()]; e != nil {
			for _, m := range e.holders {
				if m.heard.Before(since) {
					peers = append(peers, m.peer)
				}
			}
		}
		return peers
	}
	x, done := d.newExchange()
	defer done()
	d.probe(opPing, p.Topic, locked(d, unheard))
	d.await(ctx, x, patience, func() bool { return len(unheard()) == 0 }, func() {})
}

func (d *Directory[T]) retirable(p *pattern.Pattern) error {
	e := d.entries[p.String()]
	switch {
	case e == nil:
		return fmt.Errorf("%w: no host of the topic knows it", ErrNotReserved)
	case e.kept == nil:
		return fmt.Errorf("%w: service %q holds it and is running", ErrNotReserved, d.holdersOf(e, nil)[0].Service)
	}
	return nil
}
