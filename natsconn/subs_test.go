package natsconn_test

import (
	"testing"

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
