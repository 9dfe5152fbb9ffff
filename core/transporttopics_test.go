package core_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestATransportTakesWhatItsWildcardCovers(t *testing.T) {
	served := map[string]string{}
	carries := func(topic string) setup {
		return func(h *core.Host) error {
			return h.SetTransport(topic, core.Transport{
				Send: func(context.Context, *core.Request) (any, error) { return topic, nil },
				Serve: func(_ context.Context, r *core.Route) (func(context.Context) error, error) {
					served[r.Info().Topic] = topic
					return func(context.Context) error { return nil }, nil
				},
			})
		}
	}
	h := patchbaytest.Host(t, carries("a.*"), carries("a.>"), carries("a.b"),
		says("topic:a.*.*,cmd:own", "own"), says("topic:a.c,cmd:own", "own"), says("topic:b.*", "own"))
	assert.Equal(t, map[string]string{"a.*.*": "a.>", "a.c": "a.*"}, served)
	for pattern, want := range map[string]string{"topic:a.b": "a.b", "topic:a.c": "a.*", "topic:a.b.c": "a.>", "topic:a.b.c,cmd:own": "own"} {
		requireAnswer(t, want, h, pattern)
	}
	_, err := h.Instances(t.Context(), "topic:a.c,cmd:own", nil)
	require.ErrorIs(t, err, core.ErrInvalid, "a list of this host alone would pass for complete")
}
