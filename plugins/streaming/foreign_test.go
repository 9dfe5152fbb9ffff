package streaming_test

import (
	"context"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func TestALimitForEachSubjectIsReportedInASharedStream(t *testing.T) {
	w := newWorld(t)
	w.makeStream(jetstream.StreamConfig{Name: "THEIRS", Subjects: []string{"numbers", "other.>"}, MaxMsgsPerSubject: 1})
	s := w.service("a")
	_, err := s.Publish(t.Context(), "other.a", 0) // keeps the stream's first sequence in place
	require.NoError(t, err)
	for n := 1; n <= 3; n++ { // each replaces one that was handled
		s.send(n, n)
		got, sub := s.collect(streaming.Subscription{})
		assert.Equal(t, []int{n}, got.await(t, 1))
		require.NoError(t, sub.Err())
		require.NoError(t, sub.Close(t.Context()))
	}
	s.send(4, 9)
	got, sub := s.collect(streaming.Subscription{})
	assert.Equal(t, []int{9}, got.await(t, 1))
	assert.ErrorIs(t, sub.Err(), streaming.ErrSkipped)
}

func TestSettingsOfSomeoneElsesStream(t *testing.T) {
	w := newWorld(t)
	w.makeStream(jetstream.StreamConfig{
		Name: "THEIRS", Subjects: []string{"numbers", "old.>"},
		SubjectTransform: &jetstream.SubjectTransformConfig{Source: "old.>", Destination: "new.>"},
		ConsumerLimits:   jetstream.StreamConsumerLimits{MaxAckPending: 100},
	})
	s := w.service("a")
	_, err := s.Subscribe(t.Context(), streaming.Subscription{Subject: "old.a"})
	require.ErrorContains(t, err, "under other subjects")
	_, err = s.Subscribe(t.Context(), streaming.Subscription{Subject: "numbers", MaxInFlight: 1024})
	require.ErrorContains(t, err, "max_in_flight is 1024")
	assert.Empty(t, s.statuses())
	got, _ := s.collect(streaming.Subscription{}) // the default fits the limit
	s.send(1, 3)
	assert.Equal(t, span(1, 3), got.await(t, 3))
}

// imported is a service whose JetStream is another account's.
func imported(t *testing.T, imports string) service {
	t.Parallel()
	server := patchbaytest.NewServer(t, patchbaytest.Config(`accounts: {
		JS: {jetstream: enabled, exports: [
			{service: "$JS.API.>", response_type: stream}, {service: "$JS.ACK.>"}, {service: "numbers"}, {service: "$PATCHBAY.1.>"}
		]}
		APP: {users: [{user: app, password: app}], imports: [
			{service: {account: JS, subject: "$JS.API.>"}, to: "far.API.>"}
			{service: {account: JS, subject: "$JS.ACK.>"}}
			{service: {account: JS, subject: "numbers"}}
			`+imports+`
		]}
	}`))
	return serviceOn(t, server.Connect(t, nats.UserInfo("app", "app")), "a", func(host *core.Host) error {
		return core.Decorate(host, connect.JetStream{APIPrefix: "far.API"})
	})
}

func TestAPIPrefix(t *testing.T) {
	s, got := imported(t, `{service: {account: JS, subject: "$PATCHBAY.1.>"}}`), &seen[int]{}
	sub := s.handle(streaming.Subscription{MaxAttempts: 2, Backoff: soon}, func(ctx context.Context, n int) error {
		assert.Equal(t, "numbers", streaming.DeliveryFrom(ctx).Subject)
		if got.add(n); n == 2 {
			return errFailed
		}
		return nil
	})
	s.send(1, 3)
	s.settle()
	assert.ElementsMatch(t, []int{1, 2, 2, 3}, got.all())
	require.Len(t, s.letters(), 1)
	require.NoError(t, s.health())
	require.NoError(t, sub.Unsubscribe(t.Context()))
	assert.Empty(t, s.statuses())
}

func TestAStateStreamOutOfReachShowsInHealth(t *testing.T) {
	s := imported(t, "")
	sub := s.handle(streaming.Subscription{}, func(context.Context, int) error { return nil })
	assert.ErrorContains(t, sub.Err(), "$PATCHBAY.1.state")
}
