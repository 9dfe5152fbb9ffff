package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/examples/shop/api"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func TestShop(t *testing.T) {
	binary := build(t)
	t.Run("monolith", func(t *testing.T) { goShopping(t, startMonolith(t, binary)) })
	t.Run("cluster", func(t *testing.T) {
		s := startCluster(t, binary)
		goShopping(t, s)
		loseServices(t, s)
	})
}

// goShopping cannot tell how the shop is deployed.
func goShopping(t *testing.T, s *shop) {
	s.wantStock(t, "cable", `{"berlin":5,"lyon":20}`)

	german := s.buy(t, api.Cart{SKU: "cable", Quantity: 2, Country: "DE", Email: "a@example.com", Card: "ok"})
	assert.Equal(t, api.Order{
		ID: german.ID, SKU: "cable", Quantity: 2, Email: "a@example.com",
		Warehouse: "berlin", Net: 900, Tax: 171, Total: 1071, Payment: "pay-" + german.ID,
	}, german)
	s.wantReceipt(t, german, "To: a@example.com\n\n2 x cable: 10.71 EUR\n")

	french := s.buy(t, api.Cart{SKU: "cable", Quantity: 10, Country: "FR", Email: "b@example.invalid", Card: "ok"})
	assert.Equal(t, "lyon", french.Warehouse)
	assert.Equal(t, 900, french.Tax)
	eventually(t, func(c *assert.CollectT) {
		var letters []streaming.DeadLetter
		require.NoError(c, json.Unmarshal(s.command(c, "streams", "dead", "list", "--json"), &letters))
		require.Len(c, letters, 1)
		assert.Equal(c, french.ID, letters[0].MessageID)
		assert.Equal(c, streaming.CausePermanent, letters[0].Cause)
	})

	for status, cart := range map[int]api.Cart{
		http.StatusBadRequest:      {SKU: "cable", Quantity: -1, Country: "FR", Email: "a@example.com", Card: "ok"},
		http.StatusPaymentRequired: {SKU: "cable", Quantity: 1, Country: "FR", Email: "a@example.com", Card: "declined"},
		http.StatusConflict:        {SKU: "cable", Quantity: 11, Country: "FR", Email: "a@example.com", Card: "ok"},
	} {
		got, body := s.post(t, cart)
		assert.Equal(t, status, got, body)
	}
	s.wantStock(t, "cable", `{"berlin":3,"lyon":10}`) // refused orders hold nothing

	const end = "event: end\ndata: {}\n\n"
	event := func(order api.Order) string { return "data: " + encode(t, order) + "\n\n" }
	assert.Equal(t, event(german)+event(french)+end, get(t, s.gateway+"/orders"))
	assert.Equal(t, event(french)+end, get(t, s.gateway+"/orders?min_total=2000"))

	assert.Regexp(t, `(?m)^messaging_client_consumed_messages_total\{.*country:DE.*\} 1$`, get(t, s.germanTaxOps+"/metrics"))

	// Twenty customers want the last thirteen cables.
	var rush sync.WaitGroup
	statuses := make([]string, 20)
	for i := range statuses {
		rush.Go(func() {
			status, _ := s.post(t, api.Cart{SKU: "cable", Quantity: 1, Country: "FR", Email: "a@example.com", Card: "ok"})
			statuses[i] = fmt.Sprint(status)
		})
	}
	rush.Wait()
	assert.ElementsMatch(t, strings.Fields(strings.Repeat("201 ", 13)+strings.Repeat("409 ", 7)), statuses)
	s.wantStock(t, "cable", `{"berlin":0,"lyon":0}`)
}

// loseServices does what only separate processes allow.
func loseServices(t *testing.T, s *shop) {
	s.stop["tax-de"]()
	s.stop["mailer"]()

	cart := api.Cart{SKU: "jack", Quantity: 1, Country: "DE", Email: "c@example.com", Card: "ok"}
	status, body := s.post(t, cart)
	assert.Equal(t, http.StatusBadGateway, status, "a German order must not get the general rate: %s", body)

	cart.Country = "FR"
	order := s.buy(t, cart)
	assert.NoFileExists(t, s.receipt(order))
	s.startServices(t, "mailer")
	s.wantReceipt(t, order, "To: c@example.com\n\n1 x jack: 1.44 EUR\n")
}

func (s *shop) buy(t *testing.T, cart api.Cart) (order api.Order) {
	t.Helper()
	status, body := s.post(t, cart)
	require.Equal(t, http.StatusCreated, status, body)
	require.NoError(t, json.Unmarshal([]byte(body), &order))
	return order
}

func (s *shop) post(t *testing.T, cart api.Cart) (status int, body string) {
	return request(t, http.MethodPost, s.gateway+"/orders", encode(t, cart))
}

func (s *shop) wantStock(t *testing.T, sku, want string) {
	t.Helper()
	assert.JSONEq(t, want, get(t, s.gateway+"/stock/"+sku))
}

func (s *shop) receipt(order api.Order) string {
	return filepath.Join(s.data, "receipts", order.ID+".txt")
}

func (s *shop) wantReceipt(t *testing.T, order api.Order, want string) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		got, err := os.ReadFile(s.receipt(order))
		require.NoError(c, err)
		assert.Equal(c, want, string(got))
	})
}
