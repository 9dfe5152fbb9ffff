package askmany_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/askmany"
	"github.com/patchbay-go/patchbay/natsconn"
)

// ping returns the answers of every NATS micro service.
func ping(ctx context.Context, nc *nats.Conn) (answers []string, err error) {
	inbox := askmany.Open(ctx, nc, askmany.DefaultBuffer)
	defer inbox.Close()
	inbox.Ask(&nats.Msg{Subject: "$SRV.PING"})
	if err := inbox.Confirm(); err != nil {
		return nil, err
	}
	for {
		switch reply, err := inbox.Next(100 * time.Millisecond); {
		case errors.Is(err, askmany.ErrQuiet), err == nil && natsconn.NoResponders(reply):
			return answers, nil
		case err != nil:
			return nil, err
		default:
			answers = append(answers, string(reply.Data))
		}
	}
}

func Example() {
	nc, err := nats.Connect(nats.DefaultURL)
	if err != nil {
		log.Panic(err)
	}
	defer nc.Close()
	fmt.Println(ping(context.Background(), nc))
}
