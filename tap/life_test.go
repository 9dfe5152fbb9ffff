package tap_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	protocol "github.com/patchbay-go/patchbay/internal/tap"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/tap"
)

// marks reports whether a host's events have a mark, as they do only while it is tapped.
func marks(t *testing.T, h *core.Host) bool {
	sub, err := h.Conn().SubscribeSync("probe")
	require.NoError(t, err)
	defer func() { assert.NoError(t, sub.Unsubscribe()) }()
	require.NoError(t, h.Publish(t.Context(), "topic:probe", nil))
	msg, err := sub.NextMsg(patience)
	require.NoError(t, err)
	return msg.Header.Get("Patchbay-Mark") != ""
}

func TestATapEndsWithItsClient(t *testing.T) {
	s := newServer(t)
	web := s.Host(t, "web")
	operator, err := core.New(core.Config{Conn: s.Connect(t)})
	require.NoError(t, err)
	untapped := func() bool { return !marks(t, web) }
	assert.True(t, untapped())

	w := open(t, operator, tap.Filter{}, web)
	assert.False(t, untapped())
	w.Close()
	_, err = w.Next(t.Context())
	require.ErrorIs(t, err, tap.ErrClosed)
	require.Eventually(t, untapped, patience, 10*time.Millisecond)

	w = open(t, operator, tap.Filter{}, web)
	assert.False(t, untapped())
	operator.Conn().Close()
	require.Eventually(t, untapped, patience, 100*time.Millisecond)
	_, err = w.Next(t.Context())
	require.ErrorIs(t, err, nats.ErrConnectionClosed)
}

func TestAHostThatComesAndGoesIsTapped(t *testing.T) {
	s := newServer(t)
	w := open(t, s.Host(t, "operator"), tap.Filter{})
	tax := s.Host(t, "tax", action(rate, echo))
	w.until(func() bool { return slices.ContainsFunc(w.Hosts(), func(h tap.Host) bool { return h.ID == tax.ID() }) })
	require.NoError(t, tax.Act(t.Context(), rate, nil, nil))
	require.NoError(t, tax.Stop(t.Context()))
	assert.Equal(t, tax.ID(), w.callTo(rate).Instance)
}

func TestATapOutlastsItsServer(t *testing.T) {
	s := newServer(t)
	tax := s.Host(t, "tax", action(rate, echo))
	w := open(t, s.Host(t, "operator"), tap.Filter{}, tax)
	s.Restart()
	w.until(func() bool { return w.Lost > 0 })
	w.until(func() bool {
		require.NoError(t, tax.Act(t.Context(), rate, nil, nil))
		return len(w.Calls) > 0
	})
}

func TestAHostServesFewTaps(t *testing.T) {
	h := newServer(t).Host(t, "tax")
	for range protocol.MaxSessions {
		assert.False(t, open(t, h, tap.Filter{}, h).Hosts()[0].Busy)
	}
	assert.True(t, open(t, h, tap.Filter{}, h).Hosts()[0].Busy)
}

func TestReportsFitASmallPayloadLimit(t *testing.T) {
	s := newServer(t, patchbaytest.Config("max_payload: 4096"))
	tax := s.Host(t, "tax", action(rate, echo))
	w := open(t, tax, tap.Filter{}, tax)
	for range 100 {
		require.NoError(t, tax.Act(t.Context(), rate, nil, nil))
	}
	w.until(func() bool { return len(w.Calls) == 100 })
	assert.EqualValues(t, 100, w.edge("tax", rate).Calls)
}

func TestTheLongestSubjectLeavesTheConnectionOpen(t *testing.T) {
	s := newServer(t)
	heard := make(chan struct{}, 2)
	audit := s.Host(t, "audit", listener("topic:news.*", func(context.Context, *core.Request) (any, error) { heard <- struct{}{}; return nil, nil }))
	w := open(t, audit, tap.Filter{}, audit)
	nc := s.Connect(t)
	for _, subject := range []string{"news." + strings.Repeat("x", 4085), "news.short"} {
		require.NoError(t, nc.Publish(subject, nil))
		<-heard
	}
	assert.Equal(t, "news.short", w.callTo("topic:news.*").Topic)
	assert.NoError(t, audit.Conn().LastError())
}
