package core_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

type note struct {
	N    int    `json:"n"`
	Text string `json:"text"`
}

var echoNote = core.Define[note, note]("topic:t,cmd:note")

func TestAKeptContextGoesOnDescribingItsOwnCall(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p pair) {
		const calls = 200
		kept := make([]context.Context, calls)
		added, err := echoNote.Add(p.service, func(ctx context.Context, in note) (note, error) {
			if kept[in.N] = ctx; in.N%3 == 0 {
				return in, ctx.Err()
			}
			return in, nil
		})
		require.NoError(t, err)
		before := time.Now()
		together(calls, func(i int) {
			in := note{i, strings.Repeat(name("text", i), i)}
			out, err := echoNote.Act(t.Context(), p.caller, in, core.Timeout(time.Hour))
			assert.NoError(t, err)
			assert.Equal(t, in, out)
		})
		eventually(t, func() bool { return added.Stats().Active == 0 })
		for i, ctx := range kept {
			var in note
			req := core.RequestFrom(ctx)
			require.NoError(t, req.Decode(&in))
			assert.Equal(t, []any{i, "t", core.KindAct}, []any{in.N, req.Topic, req.Kind})
			assert.Same(t, added, req.Route)
			assert.ErrorIs(t, ctx.Err(), context.Canceled)
			receive(t, ctx.Done())
			deadline, _ := ctx.Deadline()
			assert.WithinDuration(t, before.Add(time.Hour), deadline, wait)
		}
	})
}

func TestCancellationReachesATypedHandler(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p pair) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		ended := make(chan error, 1)
		_, err := echoNote.Add(p.service, func(served context.Context, in note) (note, error) {
			derived, stop := context.WithCancel(served)
			defer stop()
			cancel()
			<-derived.Done()
			ended <- derived.Err()
			return in, nil
		})
		require.NoError(t, err)
		_, _ = echoNote.Act(ctx, p.caller, note{})
		assert.ErrorIs(t, receive(t, ended), context.Canceled)
	})
}

// tree points at itself once decoded.
type tree struct {
	Name string
	root *tree
}

func (r *tree) UnmarshalJSON(data []byte) error {
	r.root = r
	return json.Unmarshal(data, &r.Name)
}

func (r tree) MarshalJSON() ([]byte, error) { return json.Marshal(r.Name) }

func TestAValueThatKeepsItsAddressStaysWhole(t *testing.T) {
	type forest struct{ Trees [1]tree }
	h, action := patchbaytest.Host(t), core.Define[forest, forest]("topic:t")
	_, err := action.Add(h, func(_ context.Context, in forest) (forest, error) {
		return forest{[1]tree{{Name: in.Trees[0].root.Name}}}, nil
	})
	require.NoError(t, err)
	out, err := action.Act(t.Context(), h, forest{[1]tree{{Name: "oak"}}})
	require.NoError(t, err)
	assert.Equal(t, "oak", out.Trees[0].root.Name)
}

func TestARefusedMessageLeavesNothingToTheNext(t *testing.T) {
	h := patchbaytest.Host(t)
	_, err := echoNote.Add(h, func(_ context.Context, in note) (note, error) { return in, nil })
	require.NoError(t, err)
	for range 20 {
		require.ErrorIs(t, h.Act(t.Context(), echoNote.Pattern(), core.Raw(`{"text":"secret","n":"x"}`), nil), core.ErrInvalid)
		var out note
		require.NoError(t, h.Act(t.Context(), echoNote.Pattern(), object{"n": 1}, &out))
		require.Equal(t, note{N: 1}, out)
	}
}
