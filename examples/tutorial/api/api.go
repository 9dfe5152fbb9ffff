// Package api holds the patterns and types that the services share.
package api

import (
	"errors"

	"github.com/patchbay-go/patchbay/core"
)

// Sale is an amount before tax, in cents, and where it is sold.
type Sale struct {
	Country string `json:"country"`
	Net     int    `json:"net"`
}

// Validate runs before any handler that takes a Sale.
func (s Sale) Validate() error {
	if s.Net <= 0 {
		return errors.New("net must be positive")
	}
	return nil
}

// Tax gives the tax on a sale, and Total what the customer pays.
var (
	Tax   = core.Define[Sale, int]("topic:tax,cmd:calculate")
	Total = core.Define[Sale, int]("topic:cart,cmd:total")
)
