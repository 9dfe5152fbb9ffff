package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/hemera"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

// ways start a rig's service and set its send. Each gives a call the rig's timeout by its own means.
var ways = map[string]func(*testing.T, *rig){
	"local": local, "remote": remote, "relayed": relayed, "plain NATS": plain, "Hemera": fromHemera, "durable": durable,
}

func local(t *testing.T, r *rig) {
	r.start(t, newServer(t))
	r.actFrom(r.service)
}

func remote(t *testing.T, r *rig) {
	s := newServer(t)
	r.start(t, s)
	caller := s.Host(t, "caller")
	r.awaitRoute(t, caller)
	r.actFrom(caller)
}

// relayed relies on NATS to prefer the member of a queue group that is on the caller's side of a leaf link.
func relayed(t *testing.T, r *rig) {
	p := patchbaytest.NewLeaf(t, patchbaytest.NoJetStream())
	r.start(t, p.Near)
	relay := p.Far.Host(t, "relay", func(h *core.Host) error {
		_, err := h.Add("topic:"+r.topic+",cmd:other", r.handler.handle)
		return err
	})
	r.awaitRoute(t, relay)
	var relays atomic.Int64
	relay.Driver().Tap(func(driver.Call) { relays.Add(1) })
	t.Cleanup(func() { // a relay that times out ends a moment after its caller
		assert.Eventually(t, func() bool { return relays.Load() > 0 }, 20*time.Second, 5*time.Millisecond, "no call was relayed")
	})
	r.actFrom(patchbaytest.Start(t, core.Config{Name: "caller", Conn: p.Far.Connect(t), TopicOnly: true}))
}

func plain(t *testing.T, r *rig) {
	s := newServer(t)
	r.options = append(r.options, core.Timeout(r.timeout))
	r.start(t, s)
	nc := s.Connect(t)
	r.send = func(ctx context.Context, j job) error {
		reply, err := request(ctx, nc, r.topic, map[string]any{"cmd": "work", "data": j})
		if err != nil {
			return err
		}
		if e := driver.ErrorIn(reply); e != nil {
			return e
		}
		return nil
	}
}

// fromHemera sends what a Node caller sends.
func fromHemera(t *testing.T, r *rig) {
	s := newServer(t)
	r.options, r.tellsNotRun = append(r.options, core.Timeout(r.timeout)), false
	r.start(t, s, func(h *core.Host) error {
		_, err := hemera.New(h, hemera.Config{Topics: []string{r.topic}})
		return err
	})
	nc := s.Connect(t)
	r.send = func(ctx context.Context, j job) error {
		pattern := map[string]any{"topic": r.topic, "cmd": "work", "data": j}
		reply, err := request(ctx, nc, r.topic, map[string]any{"pattern": pattern, "request": map[string]any{"type": "request"}})
		if err != nil {
			return err
		}
		var answer struct{ Error *struct{ Name string } }
		if err := json.Unmarshal(reply.Data, &answer); err != nil || answer.Error == nil {
			return err
		}
		if known, ok := hemeraErrors[answer.Error.Name]; ok {
			return known
		}
		return errors.New(string(reply.Data))
	}
}

var hemeraErrors = map[string]error{
	"ProcessLoadError": core.ErrOverloaded, "PatternNotFound": core.ErrNotFound, "TimeoutError": context.DeadlineExceeded,
	"Unavailable": core.ErrUnavailable, "Internal": core.ErrInternal, "Refused": errRefused,
}

// durable stores each call. No caller waits for one, so its outcome is what a tap sees of its only attempt.
func durable(t *testing.T, r *rig) {
	s := patchbaytest.NewServer(t)
	r.topic, r.waits = "natss.work", true
	var outcomes sync.Map // of chan error, by the job's ID
	r.start(t, s, func(h *core.Host) error {
		h.Driver().Tap(func(c driver.Call) {
			var m message
			if e := c.Reply.Err; c.Served && json.Unmarshal(c.Message.Body, &m) == nil && (e == nil || !e.NotRun) {
				if outcome, first := outcomes.LoadAndDelete(m.Data.ID); first && e != nil {
					outcome.(chan error) <- e
				} else if first {
					outcome.(chan error) <- nil
				}
			}
		})
		_, err := streaming.New(h, streaming.Config{Subscriptions: []streaming.Subscription{
			{Subject: "work", Pattern: "cmd:work", Concurrency: 32, MaxAttempts: 1, HandlerTimeout: r.timeout},
		}})
		return err
	})
	var streams *streaming.Streams
	s.Host(t, "publisher", func(h *core.Host) (err error) {
		streams, err = streaming.New(h, streaming.Config{})
		return err
	})
	r.send = func(ctx context.Context, j job) error {
		outcome := make(chan error, 1)
		outcomes.Store(j.ID, outcome)
		if _, err := streams.Publish(ctx, "work", j); err != nil {
			return err
		}
		select {
		case err := <-outcome:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	r.requireSettled = func(t *testing.T, deadLetters int) {
		t.Helper()
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			list, err := streams.Subscriptions(t.Context())
			require.NoError(c, err)
			require.Len(c, list, 1)
			assert.Zero(c, list[0].Lag)
			assert.EqualValues(c, deadLetters, list[0].DeadLetters)
		}, patience, tick)
	}
}

func newServer(t *testing.T) *patchbaytest.Server {
	return patchbaytest.NewServer(t, patchbaytest.NoJetStream())
}

func request(ctx context.Context, nc *nats.Conn, subject string, body any) (*nats.Msg, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	reply, err := nc.RequestWithContext(ctx, subject, data)
	if errors.Is(err, nats.ErrNoResponders) {
		return nil, driver.Refuse(core.ErrUnavailable, "no responders")
	}
	return reply, err
}
