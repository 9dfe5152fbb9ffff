package cron

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func withStreaming(h *core.Host) error {
	_, err := streaming.New(h, streaming.Config{})
	return err
}

// jobDueAt returns a job whose timers only the test sets. It is due at first, and each hour from then.
func jobDueAt(t *testing.T, h *core.Host, first time.Time) *job {
	j, err := newJob(h, Job{Name: "report", Schedule: "@hourly"}, func(context.Context, time.Time) error { return nil })
	require.NoError(t, err)
	j.next = func(after time.Time) time.Time {
		due := first
		for !due.After(after) {
			due = due.Add(time.Hour)
		}
		return due
	}
	return j
}

func TestATimerThatIsSetAgainAsItBecomesDueIsFollowedAtOnce(t *testing.T) {
	t.Parallel()
	var due time.Time
	h := patchbaytest.NewServer(t).Host(t, "reports", withStreaming, func(h *core.Host) error {
		return h.UseCaller(func(next core.Handler) core.Handler {
			return func(ctx context.Context, req *core.Request) (any, error) {
				assert.Eventually(t, func() bool { return time.Now().After(due) }, time.Minute, time.Millisecond)
				return next(ctx, req)
			}
		})
	})
	due = time.Now().Add(50 * time.Millisecond)
	j := jobDueAt(t, h, due)
	j.armed = due
	if wait := j.rearm(t.Context()); j.armed.Equal(due) { // else it has set the next timer already
		assert.LessOrEqual(t, wait, time.Duration(0))
	}
	assert.Nil(t, j.failure.Load())
}

// A timer that waited in the connection's buffer would fire after the outage, beside the one that was missed.
func TestAnOutageLeavesNoTimersBehind(t *testing.T) {
	t.Parallel()
	server := patchbaytest.NewServer(t)
	link := server.Link(t)
	h := link.Host(t, "reports", withStreaming)
	before, during := jobDueAt(t, h, time.Now().Add(time.Hour)), jobDueAt(t, h, time.Now().Add(2*time.Hour))
	require.NoError(t, before.arm(t.Context()))

	link.Cut()
	require.Eventually(t, h.Conn().IsReconnecting, time.Minute, time.Millisecond)
	brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	during.rearm(brief)
	link.Heal()
	require.Eventually(t, h.Conn().IsConnected, time.Minute, time.Millisecond)

	require.NoError(t, before.arm(t.Context())) // it follows whatever was buffered
	streams, _ := streaming.From(h)
	var dues []int64
	for timer, err := range streams.Timers(t.Context(), "cron.reports.report") {
		require.NoError(t, err)
		dues = append(dues, timer.Due.Unix())
	}
	assert.Equal(t, []int64{before.armed.Unix()}, dues)
}
