package cron_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/cron"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const patience = 60 * time.Second

// runs records a job's due times, on any replica.
type runs struct {
	*testing.T
	during func(ctx context.Context, due time.Time) error

	active atomic.Int64
	mu     sync.Mutex
	dues   []time.Time
}

func (r *runs) run(ctx context.Context, due time.Time) error {
	assert.EqualValues(r, 1, r.active.Add(1), "runs overlap")
	defer r.active.Add(-1)
	assert.False(r, time.Now().Before(due), "a run is early")
	r.mu.Lock()
	r.dues = append(r.dues, due)
	r.mu.Unlock()
	if r.during != nil {
		return r.during(ctx, due)
	}
	return nil
}

func (r *runs) await(n int) (dues []time.Time) {
	r.Helper()
	require.Eventually(r, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		dues = slices.Clone(r.dues)
		return len(dues) >= n
	}, patience, 5*time.Millisecond)
	return dues[:n]
}

func with(cfg cron.Config) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, streamingErr := streaming.New(h, streaming.Config{ClientID: h.ID()})
		_, err := cron.New(h, cfg)
		return errors.Join(streamingErr, err)
	}
}

func (r *runs) replica(server *patchbaytest.Server, schedule string, opts ...cron.Option) *core.Host {
	return server.Host(r, "reports", with(cron.Config{}), func(h *core.Host) error { return cron.Add(h, "report", schedule, r.run, opts...) })
}

func timers(t *testing.T, h *core.Host) (dues []time.Time) {
	streams, _ := streaming.From(h)
	for timer, err := range streams.Timers(t.Context(), "cron.reports.report") {
		require.NoError(t, err)
		dues = append(dues, timer.Due)
	}
	return dues
}

func TestEachDueTimeRunsOnceOnOneReplica(t *testing.T) {
	t.Parallel()
	server, r := patchbaytest.NewServer(t), runs{T: t}
	first := r.replica(server, "* * * * * *", cron.Zone("Asia/Kolkata"))
	r.replica(server, "* * * * * *", cron.Zone("Asia/Kolkata"))
	require.NoError(t, cron.Add(server.Host(t, "reports", with(cron.Config{Zone: "Asia/Kolkata"})), "report", "* * * * * *", r.run))
	r.await(2)
	require.NoError(t, first.Stop(t.Context()))
	dues := r.await(4)
	for i, due := range dues[1:] {
		assert.True(t, due.After(dues[i]), "%v", dues)
		assert.Zero(t, due.Nanosecond())
		assert.Equal(t, "Asia/Kolkata", due.Location().String())
	}
}

func TestAFailingRunIsRetriedAndBecomesADeadLetter(t *testing.T) {
	t.Parallel()
	var first atomic.Pointer[time.Time]
	r := runs{T: t, during: func(_ context.Context, due time.Time) error {
		if first.CompareAndSwap(nil, &due); due.Equal(*first.Load()) {
			return errors.New("broken")
		}
		return nil
	}}
	h := r.replica(patchbaytest.NewServer(t), "@every 1s", cron.Attempts(3), cron.Backoff(time.Millisecond))
	dues := r.await(4)
	assert.Equal(t, slices.Repeat(dues[:1], 3), dues[:3])
	assert.True(t, dues[3].After(dues[0]))
	streams, _ := streaming.From(h)
	var subjects []string
	for letter, err := range streams.DeadLetters(t.Context(), streaming.Filter{}) {
		require.NoError(t, err)
		subjects = append(subjects, letter.Subject)
	}
	assert.Equal(t, []string{"cron.reports.report"}, subjects)
}

func TestRunsThatWereMissedBecomeOne(t *testing.T) {
	t.Parallel()
	server, r := patchbaytest.NewServer(t), runs{T: t}
	require.NoError(t, r.replica(server, "@every 2s").Stop(t.Context()))
	down := time.Now()
	// Two due times pass. A third, if it came while the replica starts, would take the missed run's place.
	second := down.Truncate(2 * time.Second).Add(4 * time.Second)
	require.Eventually(t, func() bool { return time.Now().After(second) }, patience, 10*time.Millisecond)
	back, before := time.Now(), len(r.dues)
	r.replica(server, "@every 2s")
	dues := r.await(before + 2)[before:]
	assert.False(t, dues[0].After(down.Add(2*time.Second)), "the first missed run is made up")
	assert.False(t, dues[1].After(down.Add(2*time.Second)) && dues[1].Before(back), "the second is not")
}

func TestALongRunHasNoOverlapAndLeavesNoBacklog(t *testing.T) {
	t.Parallel()
	var once sync.Once
	server, r := patchbaytest.NewServer(t), runs{T: t, during: func(_ context.Context, due time.Time) error {
		once.Do(func() { <-time.After(time.Until(due.Add(5 * time.Second))) })
		return nil
	}}
	r.replica(server, "@every 500ms")
	r.replica(server, "@every 500ms")
	dues := r.await(2)
	assert.GreaterOrEqual(t, dues[1].Sub(dues[0]), 2*time.Second)
}

func TestTheTimerOfAnOldScheduleDoesNotRun(t *testing.T) {
	t.Parallel()
	server, r := patchbaytest.NewServer(t), runs{T: t}
	require.NoError(t, (&runs{T: t}).replica(server, "@every 1s").Stop(t.Context()))
	h := r.replica(server, "@yearly")
	require.Eventually(t, func() bool { return h.Routes()[len(h.Routes())-1].Stats().Calls > 0 }, patience, 5*time.Millisecond)
	assert.Empty(t, r.dues)
	assert.Contains(t, timers(t, h), time.Date(time.Now().UTC().Year()+1, 1, 1, 0, 0, 0, 0, time.UTC))
}

func TestAConfigFileSchedulesAPattern(t *testing.T) {
	t.Parallel()
	type request struct {
		Due time.Time `json:"due"`
	}
	server, r := patchbaytest.NewServer(t), runs{T: t}
	server.Host(t, "mail", func(h *core.Host) error {
		_, err := core.Define[request, bool]("topic:mail,cmd:digest").Add(h, func(ctx context.Context, in request) (bool, error) { return true, r.run(ctx, in.Due) })
		return err
	})
	server.Host(t, "clock", with(cron.Config{Jobs: []cron.Job{{Name: "digest", Schedule: "@every 1s", Pattern: "topic:mail,cmd:digest"}}}))
	assert.WithinDuration(t, time.Now(), r.await(1)[0], patience)
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	nothing := func(context.Context, time.Time) error { return nil }
	newHost := func() *core.Host {
		h, err := core.New(core.Config{Name: "reports"})
		require.NoError(t, err)
		return h
	}
	h := newHost()
	assert.ErrorContains(t, cron.Add(h, "a", "@daily", nothing), `lacks the plugin "cron"`)
	_, err := cron.New(h, cron.Config{})
	assert.ErrorContains(t, err, `"streaming"`)
	assert.ErrorContains(t, with(cron.Config{Zone: "Mars"})(newHost()), "Mars")
	assert.ErrorContains(t, with(cron.Config{Jobs: []cron.Job{{Name: "a", Schedule: "@daily", Pattern: "topic:a.*"}}})(newHost()), "wildcard")
	require.NoError(t, errors.Join(with(cron.Config{})(h), cron.Add(h, "a", "@daily", nothing)))
	for want, err := range map[string]error{
		"already has": cron.Add(h, "a", "@daily", nothing), "the name must": cron.Add(h, "a.b", "@daily", nothing),
		"never due": cron.Add(h, "b", "0 0 30 2 *", nothing), "is nil": cron.Add(h, "b", "@daily", nil),
		"Local": cron.Add(h, "b", "@daily", nothing, cron.Zone("Local")), "negative": cron.Add(h, "b", "@daily", nothing, cron.Timeout(-1)),
	} {
		assert.ErrorContains(t, err, want)
		assert.ErrorIs(t, err, core.ErrInvalid)
	}
}
