package connect

import (
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"
)

// LeaveLameDuck is a nats.Option that moves a connection off a server that enters lame duck
// mode, if it knows of another. Such a server closes its leaf links and its clients in random
// order, so a client that stays can be cut off from its peers. Dial applies it.
func LeaveLameDuck(o *nats.Options) error {
	earlier := o.LameDuckModeHandler
	o.LameDuckModeHandler = func(nc *nats.Conn) {
		if earlier != nil {
			earlier(nc)
		}
		duck := nc.ConnectedServerId()
		// The pause keeps a service's replicas from all being away at once.
		time.AfterFunc(rand.N(time.Second), func() {
			if len(nc.Servers()) > 1 && nc.ConnectedServerId() == duck {
				_ = nc.ForceReconnect() // fails only if it is closed
			}
		})
	}
	return nil
}
