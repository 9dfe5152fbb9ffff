package conformance

import (
	"context"
	"flag"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "12") // these tests mostly wait
	leaktest.Main(m)
}

const (
	patience = 30 * time.Second
	tick     = 2 * time.Millisecond
)

var errRefused = core.NewError(409, "Refused", "refused")

// job is a call's payload.
type job struct {
	ID string `json:"id"`
	// Do is "" to succeed, "fail", "panic", "hold" until the handler is released,
	// or "wait" until the call's context ends.
	Do      string `json:"do,omitempty"`
	Padding string `json:"padding,omitempty"`
}

// message has its job where a durable delivery has its data.
type message struct {
	Data job `json:"data"`
}

// handler does jobs, and records what it sees.
type handler struct {
	released chan struct{}
	release  func()

	mu            sync.Mutex
	started       []string
	running, peak int
	causes        []error // why the jobs that waited ended
}

func (h *handler) handle(ctx context.Context, req *core.Request) (any, error) {
	var m message
	if err := req.Decode(&m); err != nil {
		return nil, err
	}
	h.with(func() {
		h.started, h.running, h.peak = append(h.started, m.Data.ID), h.running+1, max(h.peak, h.running+1)
	})
	defer h.with(func() { h.running-- })
	switch m.Data.Do {
	case "fail":
		return nil, errRefused.Withf("a secret")
	case "panic":
		panic("as told")
	case "hold":
		<-h.released
	case "wait":
		<-ctx.Done()
		h.with(func() { h.causes = append(h.causes, ctx.Err()) })
		return nil, ctx.Err()
	}
	return "done", nil
}

func (h *handler) with(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *handler) seen() (ids []string) {
	h.with(func() { ids = slices.Clone(h.started) })
	return ids
}

func (h *handler) awaitCause(t *testing.T) (cause error) {
	t.Helper()
	eventually(t, func() bool {
		h.with(func() {
			if len(h.causes) > 0 {
				cause = h.causes[0]
			}
		})
		return cause != nil
	})
	return cause
}

// rig is a service with one route, and one way to call it.
type rig struct {
	topic   string
	timeout time.Duration
	options []core.RouteOption
	handler *handler

	service *core.Host
	route   *core.Route
	// replace starts another replica, whose service and route are the rig's from then on.
	replace func()
	send    func(context.Context, job) error

	// waits is set if a call that cannot run now is kept for later, and not refused.
	waits bool
	// tellsNotRun is set if the caller can see that a refused call did not run.
	tellsNotRun bool
	// requireSettled checks, if calls are stored, that none is left and how many have failed.
	requireSettled func(t *testing.T, failed int)
}

// eachWay runs a test over every way in, for a route with the given limits.
func eachWay(t *testing.T, limits core.Limits, timeout time.Duration, test func(*testing.T, *rig)) {
	t.Parallel()
	for name, connect := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := &handler{released: make(chan struct{})}
			h.release = sync.OnceFunc(func() { close(h.released) })
			defer h.release()
			r := &rig{
				topic: "work", timeout: timeout, options: []core.RouteOption{core.Limit(limits)}, handler: h,
				tellsNotRun: true, requireSettled: func(*testing.T, int) {},
			}
			connect(t, r)
			test(t, r)
		})
	}
}

func (r *rig) pattern() string { return "topic:" + r.topic + ",cmd:work" }

func (r *rig) start(t *testing.T, s *patchbaytest.Server, plugins ...patchbaytest.Setup) {
	r.replace = func() { r.service = s.Host(t, "service", append(slices.Clone(plugins), r.add)...) }
	r.replace()
}

func (r *rig) add(h *core.Host) (err error) {
	r.route, err = h.Add(r.pattern(), r.handler.handle, r.options...)
	return err
}

func (r *rig) actFrom(caller *core.Host) {
	r.send = func(ctx context.Context, j job) error {
		return caller.Act(context.WithoutCancel(ctx), r.pattern(), message{j}, nil, core.Timeout(r.timeout))
	}
}

func (r *rig) awaitRoute(t *testing.T, h *core.Host) {
	t.Helper()
	eventually(t, func() bool {
		instances, _ := h.Instances(t.Context(), r.pattern(), nil)
		return len(instances) == 1
	})
}

// call sends a job, and returns a function that waits for its outcome.
func (r *rig) call(t *testing.T, j job) func() error {
	return begin(func() error {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		return r.send(ctx, j)
	}).wait
}

// run calls, and returns once the job has started.
func (r *rig) run(t *testing.T, j job) func() error {
	t.Helper()
	outcome := r.call(t, j)
	eventually(t, func() bool { return slices.Contains(r.handler.seen(), j.ID) })
	return outcome
}

// enqueue calls, and returns once the route holds the job.
func (r *rig) enqueue(t *testing.T, j job) func() error {
	t.Helper()
	before := r.route.Stats().Active
	outcome := r.call(t, j)
	eventually(t, func() bool { return r.route.Stats().Active > before })
	return outcome
}

func (r *rig) requireRefused(t *testing.T, err, want error) {
	t.Helper()
	require.ErrorIs(t, err, want)
	assert.Equal(t, r.tellsNotRun, core.NotRun(err))
}

// task is a function that runs in the background.
type task struct {
	done chan struct{}
	err  error
}

func begin(do func() error) *task {
	t := &task{done: make(chan struct{})}
	go func() {
		defer close(t.done)
		t.err = do()
	}()
	return t
}

func (t *task) wait() error {
	<-t.done
	return t.err
}

// endsSoon gives a task that must not end the time to do so.
func (t *task) endsSoon() bool {
	select {
	case <-t.done:
		return true
	case <-time.After(moment):
		return false
	}
}

// moment is how long a test watches for something that must not happen.
const moment = 200 * time.Millisecond

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, tick)
}
