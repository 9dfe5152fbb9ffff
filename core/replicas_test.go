package core_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func answers(t *testing.T, h *core.Host, pattern string, in any, calls int) map[string]int {
	t.Helper()
	counts := map[string]int{}
	for range calls {
		got, err := ask(h, pattern, in)
		require.NoError(t, err)
		counts[got]++
	}
	return counts
}

func TestWeightsShareTheCallsButNeverTakeASpecialCase(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.Host(t, "tax", says(general, "stable"))
	s.Host(t, "tax", says(general, "canary", core.Weight(10)))
	drained := patchbaytest.Start(t, core.Config{Name: "tax", Conn: s.Connect(t), Weight: new(0)}, says(general, "drained"), says(german, "DE"))
	caller := s.Host(t, "caller")
	learn(t, caller, "tax")
	for _, h := range []*core.Host{caller, drained} {
		assert.Equal(t, map[string]int{"stable": 100, "canary": 10}, answers(t, h, general, nil, 110))
		requireAnswer(t, "DE", h, german)
	}
	assert.NotContains(t, answers(t, patchbaytest.Start(t, core.Config{Conn: s.Connect(t), TopicOnly: true}), general, nil, 50), "drained")
}

func TestAStickyKeyReachesOneReplicaFromEveryCaller(t *testing.T) {
	t.Parallel()
	s, used := newServer(t), map[string]bool{}
	var replicas []*core.Host
	for i := range 3 {
		replicas = append(replicas, s.Host(t, "cart", says("topic:cart", name("replica", i), core.Sticky("user"))))
	}
	for user := range 20 {
		plain := string(request(t, replicas[0].Conn(), "cart", name(`{"user":`, user)+"}").Data)
		for _, h := range append(replicas, s.Host(t, "new")) {
			require.Equal(t, map[string]int{plain[1 : len(plain)-1]: 2}, answers(t, h, "topic:cart", object{"user": user}, 2))
		}
		used[plain] = true
	}
	assert.Greater(t, len(used), 1)
}

func TestAFullReplicasCallsGoToAnother(t *testing.T) {
	t.Parallel()
	s, stuck := newServer(t), newGate()
	defer stuck.open()
	full := s.Host(t, "tax", route(general, stuck.handle, core.Limit(core.Limits{Concurrency: 1, Queue: -1})))
	go func() { _, _ = ask(full, general, nil) }()
	receive(t, stuck.entered)
	s.Host(t, "tax", says(general, "free"))
	caller := s.Host(t, "caller")
	learn(t, caller, "tax")
	assert.Equal(t, map[string]int{"free": 50}, answers(t, caller, general, nil, 50))
}

func TestPriorCallsTheNextLessSpecificAction(t *testing.T) {
	t.Parallel()
	adds := func(pattern, text string) setup {
		return func(h *core.Host) error {
			action := core.Define[object, string](pattern)
			_, err := action.Add(h, func(ctx context.Context, in object) (string, error) {
				prior, err := action.Prior(ctx, h, in)
				return prior + text, err
			})
			return err
		}
	}
	s := newServer(t)
	tax, de := s.Host(t, "tax", says(general, "any")), s.Host(t, "tax-de", adds(german, "+DE"))
	s.Host(t, "books", adds(german+",kind:book", "+book"))
	requireAnswer(t, "any+DE+book", tax, german+",kind:book")

	stop(t, de)
	_, err := ask(tax, german+",kind:book", nil)
	require.ErrorIs(t, err, core.ErrDownstream)
	require.ErrorContains(t, err, "tax-de", "a reserved route is not skipped")
}
