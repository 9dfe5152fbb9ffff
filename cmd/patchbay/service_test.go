package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

type terms struct {
	A int `json:"a"`
	B int `json:"b"`
}

type order struct {
	N int `json:"n"`
}

var (
	sum    = core.Define[terms, int]("topic:math,cmd:add")
	count  = requestmany.DefineStream[terms, int]("topic:math,cmd:count")
	placed = streaming.Define[order]("orders.placed")
)

// ledger is a file with one line for each order that the service has handled.
const ledger = "ledger"

func serviceRoutes(host *core.Host, many *requestmany.Many, _ *streaming.Streams) error {
	_, sumErr := sum.Add(host, func(_ context.Context, in terms) (int, error) { return in.A + in.B, nil })
	_, countErr := count.Add(many, func(_ context.Context, in terms, send func(int) error) (err error) {
		for n := in.A; n <= in.B && err == nil; n++ {
			err = send(n)
		}
		return err
	})
	_, placedErr := placed.On(host, func(_ context.Context, o order) error {
		if o.N < 0 {
			return streaming.Permanent(errors.New("a negative order"))
		}
		file, err := os.OpenFile(ledger, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(file, o.N)
		return errors.Join(err, file.Close())
	})
	return errors.Join(sumErr, countErr, placedErr)
}
