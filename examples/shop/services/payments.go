package services

import (
	"context"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/shop/api"
)

// Payments is the key plugins.payments of a config file.
var Payments = core.Plugin[struct{}, payments]{ID: "payments", Summary: "Charge cards.", New: newPayments}

type payments struct{}

func newPayments(host *core.Host, _ struct{}) (payments, error) {
	_, err := api.Charge.Add(host, charge)
	return payments{}, err
}

// charge stands in for a payment provider, which takes every card but one.
func charge(_ context.Context, payment api.Payment) (string, error) {
	if payment.Card == "declined" {
		return "", api.ErrDeclined
	}
	return "pay-" + payment.Order, nil
}
