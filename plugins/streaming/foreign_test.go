package streaming_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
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

func TestAStreamBehindARepublishGetsEveryMessage(t *testing.T) {
	const count = 400
	w := newWorld(t)
	s := w.service("a")
	s.send(0, 0) // the host now knows the stream as it was
	cfg := w.stream("numbers").CachedInfo().Config
	cfg.RePublish = &jetstream.RePublish{Source: "numbers", Destination: "audit"}
	if _, err := w.js.UpdateStream(t.Context(), cfg); err != nil {
		t.Skip("this server cannot add a republish:", err)
	}
	w.makeStream(jetstream.StreamConfig{Name: "AUDIT", Subjects: []string{"audit"}})
	s.ForceBatches("numbers")
	s.send(1, count)
	waitFor(t, "the copies", func() bool { return w.stream("audit").CachedInfo().State.Msgs == count })
}

func TestASubscriptionCanNameItsStream(t *testing.T) {
	w := newWorld(t)
	w.makeStream(jetstream.StreamConfig{
		Name: "THEIRS", Subjects: []string{"old.*"}, SubjectTransform: &jetstream.SubjectTransformConfig{Source: "old.*", Destination: "new.{{wildcard(1)}}"},
	})
	s, got := w.service("a"), &seen[int]{}
	_, err := s.Publish(t.Context(), "old.a", 1)
	require.NoError(t, err)
	subscribe := func(subject, stream string) error {
		_, err := streaming.Define[int](subject).Subscribe(t.Context(), s.host, streaming.Subscription{Stream: stream}, got.handle)
		return err
	}
	require.ErrorContains(t, subscribe("new.a", "TYPO"), "no stream TYPO")
	require.ErrorContains(t, subscribe("old.a", "THEIRS"), "stores nothing")
	require.NoError(t, subscribe("new.a", "THEIRS"))
	assert.Equal(t, []int{1}, got.await(t, 1))
}

func TestASubjectThatIsMappedAwayFailsHealth(t *testing.T) {
	patchbaytest.NeedsServer(t, "2.11", "message traces")
	s := newWorld(t, patchbaytest.Config(`mappings { numbers: "elsewhere" }`)).service("a")
	s.collect(streaming.Subscription{})
	waitFor(t, "the health check", func() bool { return s.health() != nil })
	assert.ErrorContains(t, s.health(), `"elsewhere"`)
}

// twoDomains returns the servers of the domains hub and edge, which a leaf link joins.
func twoDomains(t *testing.T) (hub, edge world) {
	patchbaytest.NeedsGoAPI(t)
	hub = newWorld(t, patchbaytest.Options(func(o *server.Options) {
		o.ServerName, o.JetStreamDomain, o.LeafNode.Host, o.LeafNode.Port = "hub", "hub", "127.0.0.1", server.RANDOM_PORT
	}))
	v, err := hub.server.Varz(nil)
	require.NoError(t, err)
	leaf := patchbaytest.NewServer(t, patchbaytest.Config(fmt.Sprintf(`leafnodes { remotes: [{url: "nats://127.0.0.1:%d"}] }`, v.LeafNode.Port)),
		patchbaytest.Options(func(o *server.Options) { o.ServerName, o.JetStreamDomain = "edge", "edge" }))
	waitFor(t, "the leaf link", func() bool { return hub.server.NumLeafNodes() == 1 })
	js, err := jetstream.New(leaf.Connect(t))
	require.NoError(t, err)
	return hub, world{t, leaf, js}
}

func TestDomainsKeepTheirOwnDeadLettersAndPositions(t *testing.T) {
	hub, edge := twoDomains(t)
	// The hub's is as the first release made it.
	hub.makeStream(jetstream.StreamConfig{Name: "PATCHBAY1_DEAD", Subjects: []string{"$PATCHBAY.1.dead.>"}, Metadata: map[string]string{"patchbay.format": "1"}})
	sides := map[string]world{"hub": hub, "edge": edge}
	services := map[string]service{}
	for range 2 { // in the second round, both have their streams
		for domain, w := range sides {
			s, event := w.service("a"), streaming.Define[int](domain+"only")
			sub, err := event.On(s.host, func(context.Context, int) error { return streaming.Permanent(errFailed) })
			require.NoError(t, err)
			_, err = event.Publish(t.Context(), s.host, 1)
			require.NoError(t, err)
			s.settle()
			require.NoError(t, sub.Close(t.Context()))
			services[domain] = s
		}
	}
	for domain, s := range services {
		require.Len(t, s.letters(), 2)
		assert.Equal(t, domain+"only", s.letters()[1].Subject)
		state, err := sides[domain].js.Stream(t.Context(), "PATCHBAY1_STATE")
		require.NoError(t, err)
		in, err := state.Info(t.Context(), jetstream.WithSubjectFilter("$PATCHBAY.1.state.position.*"))
		require.NoError(t, err)
		assert.Len(t, in.State.Subjects, 1)
	}
}

func TestAMirrorIsReadAndNeverHidden(t *testing.T) {
	hub, edge := twoDomains(t)
	hub.makeStream(jetstream.StreamConfig{Name: "ORIGINAL", Subjects: []string{"numbers"}})
	edge.makeStream(jetstream.StreamConfig{Name: "COPY", Mirror: &jetstream.StreamSource{Name: "ORIGINAL", Domain: "hub"}})
	s := edge.service("a")
	_, err := numbers.On(s.host, new(seen[int]).handle)
	require.ErrorContains(t, err, "stream: COPY")
	got, _ := s.collect(streaming.Subscription{Stream: "COPY"})
	hub.service("source").send(1, 3)
	assert.Equal(t, span(1, 3), got.await(t, 3))
}
