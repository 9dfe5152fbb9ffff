package cron

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

const (
	// grace is how late a run can be and still count as on time.
	grace = 3 * time.Second
	// rearmAfter is how soon a timer is set again, in case it was lost or the host's clock has jumped.
	rearmAfter = time.Minute
)

// tick is the message of one due time.
type tick struct {
	Due time.Time `json:"due"`
}

// job is a schedule on a subject of its own. Every replica keeps a timer set for the next due
// time. Since they give it the same ID, it fires once, and it still fires if they are all gone.
type job struct {
	Job
	host  *core.Host
	zone  *time.Location
	next  schedule
	ticks *streaming.Event[tick]
	run   func(context.Context, time.Time) error

	armed   time.Time                 // the latest timer that this host has set
	passed  atomic.Pointer[time.Time] // the latest of those whose time has come
	failure atomic.Pointer[error]     // of setting a timer
	running chan struct{}             // holds a token during a run
}

var jobName = regexp.MustCompile(`^[\w-]{1,100}$`)

func loadZone(name string) (*time.Location, error) {
	if name == "Local" {
		return nil, errors.New("zone: Local can differ between replicas, so name the zone")
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf("zone: %w; on a system without time zones, import time/tzdata", err)
	}
	return zone, nil
}

func newJob(host *core.Host, settings Job, run func(context.Context, time.Time) error) (_ *job, err error) {
	switch {
	case !jobName.MatchString(settings.Name):
		return nil, errors.New("the name must be 1 to 100 letters, digits, - and _")
	case run == nil:
		return nil, errors.New("the function is nil")
	case settings.Attempts < 0 || settings.Backoff < 0 || settings.Timeout < 0:
		return nil, errors.New("attempts, backoff and timeout cannot be negative")
	}
	j := &job{Job: settings, host: host, run: run, running: make(chan struct{}, 1), ticks: streaming.Define[tick]("cron." + host.Name() + "." + settings.Name)}
	if j.zone, err = loadZone(settings.Zone); err != nil {
		return nil, err
	}
	if j.next, err = parseSchedule(settings.Schedule, j.zone); err != nil {
		return nil, fmt.Errorf("schedule %q: %w", settings.Schedule, err)
	}
	return j, nil
}

func (j *job) subscribe(ctx context.Context) (*streaming.Sub, error) {
	// A queue group holds even if each replica has a client ID of its own.
	return j.ticks.Subscribe(ctx, j.host, streaming.Subscription{
		Queue: j.host.Name(), Strict: true, AckWait: 10 * time.Second,
		MaxAttempts: cmp.Or(j.Attempts, 5), Backoff: j.Backoff, HandlerTimeout: cmp.Or(j.Timeout, time.Hour),
	}, j.handle, core.Doc(fmt.Sprintf("The job %s, due at %s (%s).", j.Name, j.Schedule, j.zone)))
}

// arm sets the timer for the next due time. It leaves none out that has only just passed.
func (j *job) arm(ctx context.Context) error {
	now := time.Now()
	due := j.next(now)
	if last := j.armed; !last.IsZero() && !last.After(now) {
		j.passed.Store(&last)
		if due = j.next(last); now.Sub(due) > grace {
			due = j.next(now)
		}
	}
	if due.IsZero() {
		return nil
	}
	if _, err := j.ticks.Publish(ctx, j.host, tick{due}, streaming.At(due), streaming.ID(due.UTC().Format(time.RFC3339Nano))); err != nil {
		return fmt.Errorf("setting the timer of job %q: %w", j.Name, err)
	}
	j.armed = due
	return nil
}

func (j *job) keepArmed(ctx context.Context) {
	for wait := time.Until(j.armed); ; wait = j.rearm(ctx) {
		select {
		case <-time.After(min(wait, rearmAfter)):
		case <-ctx.Done():
			return
		}
	}
}

// rearm sets the timer again, and returns how long that can be left alone.
func (j *job) rearm(ctx context.Context) time.Duration {
	var err error
	if j.host.Conn().IsConnected() {
		err = j.arm(ctx)
	} else { // the connection would keep a timer for each missed run, and send them all when it is back
		err = fmt.Errorf("setting the timer of job %q: NATS is not connected", j.Name)
	}
	if err != nil {
		if ctx.Err() == nil && j.failure.Swap(&err) == nil {
			j.host.Logger().Warn("a job's next run is not scheduled yet", "error", err)
		}
		return time.Second
	}
	j.failure.Store(nil)
	if j.next(j.armed).IsZero() { // it is never due again
		return rearmAfter
	}
	return time.Until(j.armed)
}

func (j *job) handle(ctx context.Context, t tick) error {
	if d := streaming.DeliveryFrom(ctx); d != nil && d.Attempt == 1 && !d.Replayed {
		if why := j.obsolete(t.Due); why != "" {
			j.host.Logger().Warn("a job's run is left out", "job", j.Name, "due", t.Due, "reason", why)
			return nil
		}
	}
	// Streaming goes on without a handler that outlasts its timeout.
	select {
	case j.running <- struct{}{}:
		defer func() { <-j.running }()
	case <-ctx.Done():
		return fmt.Errorf("an earlier run of job %q has not returned: %w", j.Name, ctx.Err())
	}
	return j.run(ctx, t.Due.In(j.next(t.Due).Location()))
}

// obsolete says why a run is no longer wanted, or returns "".
func (j *job) obsolete(due time.Time) string {
	switch later := j.passed.Load(); {
	case !j.next.has(due):
		return "the schedule has changed"
	case later != nil && later.After(due) && time.Since(due) > grace:
		return "a later run is due"
	}
	return ""
}
