package streaming

import (
	"context"
)

type deliveryKey struct{}

// DeliveryFrom returns the message that a handler's context belongs to. It
// returns nil in any other context, and in a handler that a message is forwarded to.
func DeliveryFrom(ctx context.Context) *Delivery {
	d, _ := ctx.Value(deliveryKey{}).(*Delivery)
	return d
}
