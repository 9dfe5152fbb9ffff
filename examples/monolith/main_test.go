package main

import (
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/fx/fxtest"

	"github.com/patchbay-go/patchbay/examples/monolith/shop"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestServesHTTPAndNATS(t *testing.T) {
	nats := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	t.Setenv("NATS_URL", nats.URL())
	var server *http.Server
	defer fxtest.New(t, application("127.0.0.1:0"), fx.Populate(&server)).RequireStart().RequireStop()

	response, err := http.Get("http://" + server.Addr + "/price/cable")
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.JSONEq(t, `{"cents":450}`, string(body))

	_, err = shop.Price.Act(t.Context(), nats.Host(t, "other"), shop.Query{Product: "fuse"})
	require.ErrorIs(t, err, shop.ErrUnknownProduct)
}
