package faults

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

const german = "topic:tax,cmd:rate,country:DE"

// tax is a general route on the far side, and its special case on the near side.
type tax struct {
	*network
	misrouted atomic.Int64
}

func newTax(n *network) *tax {
	x := &tax{network: n}
	n.Cleanup(func() { assert.Zero(n, x.misrouted.Load(), "the general route got calls of its special case") })
	return x
}

// general, like special, returns once the other side's server has heard of the host.
func (x *tax) general() *core.Host {
	defer x.settle()
	return x.host("general", x.dial(x.farURL), func(h *core.Host) error {
		_, err := h.Add("topic:tax,cmd:rate", func(context.Context, *core.Request) (any, error) { return x.misrouted.Add(1), nil })
		return err
	})
}

func (x *tax) special() linked {
	defer x.settle()
	return x.linkedHost("german", x.nearURL, func(h *core.Host) error {
		_, err := h.Add(german, func(context.Context, *core.Request) (any, error) { return nil, nil })
		return err
	})
}

// requireReserved calls from the given hosts, and from a new one on each side.
func (x *tax) requireReserved(callers ...*core.Host) {
	x.Helper()
	for i, caller := range append(callers, x.host("caller", x.dial(x.nearURL)), x.host("caller", x.dial(x.farURL))) {
		err := caller.Act(x.Context(), german, nil, nil)
		require.ErrorIs(x, err, core.ErrUnavailable, "caller %d", i)
		require.ErrorContains(x, err, `"german"`, "caller %d", i)
		assert.True(x, core.NotRun(err), "caller %d", i)
	}
}

func (x *tax) requireServed(callers ...*core.Host) {
	x.Helper()
	for i, caller := range callers {
		require.NoError(x, caller.Act(x.Context(), german, nil, nil), "caller %d", i)
	}
}

func TestAReservedRouteNeverFallsToTheGeneralOne(t *testing.T) {
	eachShape(t, shape{gateway, 20 * ms, true}, func(t *testing.T, s shape) {
		x := newTax(s.start(t, patchbaytest.NoJetStream()))
		special, general, caller := x.special(), x.general(), x.host("caller", x.dial(x.farURL))
		x.requireServed(general, caller)

		x.stop(special.Host)
		x.settle()
		x.requireReserved(general, caller)

		successor := x.general()
		x.stop(general)
		x.settle()
		x.requireReserved(successor, caller)

		special = x.special()
		x.requireServed(successor, caller)

		x.kill(special)
		x.requireReserved(successor, caller)
	})
}

func TestAStoredReservationOutlivesEveryHost(t *testing.T) {
	eachShape(t, shape{leaf, 20 * ms, false}, func(t *testing.T, s shape) {
		x := newTax(s.start(t))
		x.stop(x.special().Host)
		x.settle()
		general := x.general()
		x.requireReserved(general)
		x.special()
		x.requireServed(general)
	})
}

func TestAPartitionKeepsARouteReservedUntilItHeals(t *testing.T) {
	eachShape(t, shape{leaf, 100 * ms, false}, func(t *testing.T, s shape) {
		x := newTax(s.start(t, patchbaytest.NoJetStream()))
		x.special()
		general, caller := x.general(), x.host("caller", x.dial(x.farURL))
		x.requireServed(general, caller)
		x.link.Cut()
		defer x.link.Heal()
		for _, h := range []*core.Host{general, caller} {
			x.eventually("a quick refusal", func() bool {
				return errors.Is(h.Act(t.Context(), german, nil, nil, core.Timeout(time.Second)), core.ErrUnavailable)
			})
		}
		// Two servers that dial each other at once drop both routes. With a delay, that can go on for half a minute.
		x.link.Delay(0)
		x.link.Heal()
		x.settle()
		x.link.Delay(s.delay)
		for _, h := range []*core.Host{general, caller} {
			x.eventually("an answer", func() bool { return h.Act(t.Context(), german, nil, nil, core.Timeout(time.Second)) == nil })
		}
	})
}
