package natsconn_test

import (
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestAWriteBehindOneThatIsStillBeingStoredIsNoConflict(t *testing.T) {
	cluster, routes := patchbaytest.NewLinkedCluster(t)
	var leader jetstream.JetStream
	js, err := jetstream.New(cluster[0].Connect(t))
	require.NoError(t, err)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "KEYS", Subjects: []string{"keys.*"}, Replicas: 3})
		require.NoError(c, err)
		i := slices.IndexFunc(cluster, func(s *patchbaytest.Server) bool { return s.Name() == stream.CachedInfo().Cluster.Leader })
		require.NotEqual(c, -1, i)
		leader, err = jetstream.New(cluster[i].Connect(t))
		require.NoError(c, err)
	}, time.Minute, 10*time.Millisecond)

	_, err = leader.Publish(t.Context(), "keys.a", nil, jetstream.WithExpectLastSequencePerSubject(7))
	assert.True(t, natsconn.IsJetStreamConflict(err), err)
	assert.False(t, natsconn.IsJetStreamTransient(err), err)

	routes.Freeze()
	defer routes.Heal()
	require.NoError(t, leader.Conn().Publish("keys.a", nil))
	_, err = leader.Publish(t.Context(), "keys.a", nil, jetstream.WithExpectLastSequencePerSubject(1))
	assert.False(t, natsconn.IsJetStreamConflict(err), err)
	assert.True(t, natsconn.IsJetStreamTransient(err), err)
}
