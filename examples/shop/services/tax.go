package services

import (
	"context"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/shop/api"
)

// Tax and GermanTax are the keys plugins.tax and plugins.tax_de of a config file. Neither knows of the other.
var (
	Tax       = core.Plugin[struct{}, tax]{ID: "tax", Summary: "The general tax rate.", New: newTax}
	GermanTax = core.Plugin[struct{}, germanTax]{ID: "tax_de", Summary: "The German tax rate.", New: newGermanTax}
)

type (
	tax       struct{}
	germanTax struct{}
)

func newTax(host *core.Host, _ struct{}) (tax, error) {
	_, err := api.TaxRate.Add(host, func(context.Context, api.Sale) (int, error) { return 20, nil })
	return tax{}, err
}

func newGermanTax(host *core.Host, _ struct{}) (germanTax, error) {
	_, err := api.GermanTaxRate.Add(host, func(context.Context, api.Sale) (int, error) { return 19, nil })
	return germanTax{}, err
}
