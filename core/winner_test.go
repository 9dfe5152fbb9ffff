package core_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func holding(pattern string, opts ...core.RouteOption) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := h.Add(pattern, func(context.Context, *core.Request) (any, error) { return nil, nil }, opts...)
		return err
	}
}

func TestWinnerNamesTheActionAndAHolder(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	general := s.Host(t, "tax", holding("topic:tax,cmd:rate"), holding("topic:tax,cmd:rate,country:FR", core.Local()))
	german := s.Host(t, "tax-de", holding("topic:tax,cmd:rate,country:DE"))
	for _, h := range []*core.Host{general, s.Host(t, "caller")} {
		for body, want := range map[string]driver.Winner{
			`{"cmd":"rate","country":"DE"}`: {Pattern: "topic:tax,cmd:rate,country:DE", Holder: core.Instance{ID: german.ID(), Service: "tax-de"}},
			`{"cmd":"rate","country":"FR"}`: {Pattern: "topic:tax,cmd:rate", Holder: core.Instance{ID: general.ID(), Service: "tax"}},
			`{"topic":"","cmd":"rate"}`:     {Pattern: "topic:tax,cmd:rate", Holder: core.Instance{ID: general.ID(), Service: "tax"}},
			`{"cmd":"other"}`:               {},
		} {
			got, err := h.Driver().Winner(t.Context(), "topic:tax", core.Raw(body))
			require.NoError(t, err)
			assert.Equal(t, want, got, body)
		}
		_, err := h.Driver().Winner(t.Context(), "topic:tax,cmd:rate", core.Raw(`{"cmd":"other"}`))
		assert.ErrorIs(t, err, core.ErrInvalid)
	}
}

func TestMatcherPicksTheMostSpecific(t *testing.T) {
	t.Parallel()
	var m driver.Matcher[int]
	require.NoError(t, m.Add("topic:tax.*", 1))
	require.NoError(t, m.Add("topic:tax.eu,country:/^D/", 2))
	require.ErrorIs(t, m.Add(" topic: tax.*", 3), core.ErrInvalid)
	require.ErrorIs(t, m.Add("cmd:rate", 3), core.ErrInvalid)
	for body, want := range map[string]int{`{"country":"DE"}`: 2, `{"country":"FR"}`: 1, `not JSON`: 1} {
		got, ok := m.Best("tax.eu", []byte(body))
		assert.True(t, ok)
		assert.Equal(t, want, got, body)
	}
	_, ok := m.Best("other", nil)
	assert.False(t, ok)
}
