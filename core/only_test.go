package core_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestOnlyKeepsAnActFromOtherActions(t *testing.T) {
	t.Parallel()
	const special = `topic:tax,cmd:rate,country:"D\nÉ "`
	s := patchbaytest.NewServer(t)
	general, holder := s.Host(t, "tax", holding("topic:tax,cmd:rate")), s.Host(t, "special", holding(special))
	relayed := patchbaytest.Start(t, core.Config{Name: "plain", Conn: s.Connect(t), TopicOnly: true})
	route := holder.Routes()[0]
	for _, h := range []*core.Host{general, holder, relayed} {
		for range 8 {
			require.NoError(t, h.Act(t.Context(), special, nil, nil, core.Only(special)))
			require.NoError(t, h.Act(t.Context(), "topic:tax,cmd:rate", nil, nil, core.Only("cmd: rate, topic: tax")))
			for _, meant := range []string{"topic:tax,cmd:rate", "", "no\npattern"} {
				err := h.Act(t.Context(), special, nil, nil, core.Header("A", "1"), core.Only(meant), core.Header("B", "2"))
				require.ErrorIs(t, err, core.ErrNotFound)
				require.True(t, core.NotRun(err))
				require.Equal(t, []core.Hop{{Service: "special", Instance: holder.ID(), Pattern: route.Info().Pattern}}, core.AsError(err).Hops)
			}
		}
	}
	assert.EqualValues(t, 3*8, route.Stats().Calls)
}

func TestFoldKeyAgreesWithEqualFold(t *testing.T) {
	t.Parallel()
	keys := []string{"id", "ID", "ıd", "İd", "k", "\u212a", "s", "ſ", "σ", "ς", "Σ", "ß", "ẞ"}
	for _, a := range keys {
		for _, b := range keys {
			assert.Equal(t, strings.EqualFold(a, b), driver.FoldKey(a) == driver.FoldKey(b), "%s %s", a, b)
		}
	}
}
