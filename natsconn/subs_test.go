package natsconn_test

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// A handler that is busy keeps the subscription that a merge or a repair has replaced from draining.
func TestCloseAlsoEndsSubscriptionsThatWereReplaced(t *testing.T) {
	for name, replace := range map[string]func(*natsconn.Conn, natsconn.Subs, func()){
		"a part of a merge": func(c *natsconn.Conn, subs natsconn.Subs, occupy func()) {
			occupy()
			c.Merge(t.Context(), "in.*", subs...)
		},
		"the merged one": func(c *natsconn.Conn, subs natsconn.Subs, occupy func()) {
			c.Merge(t.Context(), "in.*", subs...)
			occupy()
		},
		"the merged one, repaired": func(c *natsconn.Conn, subs natsconn.Subs, occupy func()) {
			c.Merge(t.Context(), "in.*", subs...)
			occupy()
			c.Repair(t.Context(), true)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := &natsconn.Conn{Conn: patchbaytest.NewServer(t, patchbaytest.NoJetStream()).Connect(t)}
			entered := make(chan struct{}, 1)
			busy := func(*nats.Msg) {
				entered <- struct{}{}
				<-t.Context().Done()
			}
			subs, err := c.Listen(t.Context(), natsconn.Want{Subject: "in.a", Queue: "q", Handler: busy}, natsconn.Want{Subject: "in.b", Queue: "q", Handler: busy})
			require.NoError(t, err)
			replace(c, subs, func() {
				require.NoError(t, c.Publish("in.a", nil))
				<-entered
			})
			subs[:1].Close()
			subs[1:].Close()
			assert.Zero(t, c.NumSubscriptions())
		})
	}
}

func TestRepairKeepsAHandlersMessagesInOrderAndApart(t *testing.T) {
	c := &natsconn.Conn{Conn: patchbaytest.NewServer(t, patchbaytest.NoJetStream()).Connect(t)}
	proceed, got := make(chan struct{}), make(chan string, 3)
	subs, err := c.Listen(t.Context(), natsconn.Want{Subject: "in", Handler: func(msg *nats.Msg) {
		if string(msg.Data) == "first" {
			<-proceed
		}
		got <- string(msg.Data)
	}})
	require.NoError(t, err)
	defer subs.Close()
	require.NoError(t, errors.Join(c.Publish("in", []byte("first")), c.Publish("in", []byte("second"))))
	c.Repair(t.Context(), true)
	require.NoError(t, errors.Join(c.Publish("in", []byte("third")), c.Flush()))
	assert.Never(t, func() bool { return len(got) > 0 }, 50*time.Millisecond, time.Millisecond)
	close(proceed)
	assert.Equal(t, []string{"first", "second", "third"}, []string{<-got, <-got, <-got})
}

func TestARefusalThatListenReportsCallsForNoRepair(t *testing.T) {
	c, looked := restricted(t), make(chan bool, 1)
	err := c.Check(t.Context(), func() error {
		_, first := c.SubscribeSync("first")
		flushed := c.Flush()
		go func() { looked <- c.MayHaveDropped() }()
		assert.Never(t, func() bool { return len(looked) > 0 }, 20*time.Millisecond, time.Millisecond) // it sees the first refusal, and waits
		_, second := c.SubscribeSync("second")
		return errors.Join(first, flushed, second)
	}, "first", "second")
	assert.True(t, natsconn.IsDenied(err))
	assert.False(t, <-looked)
	assert.False(t, c.MayHaveDropped())
}
