package main

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/tutorial/api"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

// flatTax stands in for the tax service.
var flatTax = api.Tax.Handle(func(context.Context, api.Sale) (int, error) { return 7, nil })

func TestTotalIncludesTax(t *testing.T) {
	host := patchbaytest.Host(t, routes, flatTax)

	total, err := api.Total.Act(t.Context(), host, api.Sale{Net: 100})
	require.NoError(t, err)
	require.Equal(t, 107, total)

	_, err = api.Total.Act(t.Context(), host, api.Sale{Net: -1})
	require.ErrorIs(t, err, core.ErrInvalid)
}

func TestTotalFailsWhileTaxIsDown(t *testing.T) {
	server := patchbaytest.NewServer(t)
	tax := server.Host(t, "tax", flatTax)
	server.Host(t, "cart", routes)
	customer := server.Host(t, "customer")

	_, err := api.Total.Act(t.Context(), customer, api.Sale{Net: 100})
	require.NoError(t, err)

	require.NoError(t, tax.Stop(t.Context()))
	_, err = api.Total.Act(t.Context(), customer, api.Sale{Net: 100})
	require.ErrorIs(t, err, core.ErrDownstream)
}
