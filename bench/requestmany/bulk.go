package main

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

// A transfer stays under the 64 MiB at which raw NATS, with no flow control, starts to drop.
const (
	chunkSize = 512 << 10
	transfer  = 48 << 20
)

func bulk(name string, d time.Duration, fetch func() (int, error)) measure.Contender {
	return measure.Contender{Name: name, Run: func() (measure.Sample, error) {
		s, err := measure.Load(1, d, func(int) error {
			n, err := fetch()
			if err == nil && n != transfer {
				err = fmt.Errorf("%d of %d bytes", n, transfer)
			}
			return err
		})
		s.Rate *= transfer >> 20
		return s, err
	}}
}

func rawBulk(conn *nats.Conn) (n int, err error) {
	done := make(chan int, 1)
	total := 0
	sub, err := conn.Subscribe(conn.NewInbox(), func(msg *nats.Msg) {
		if total += len(msg.Data); len(msg.Data) == 0 {
			done <- total
		}
	})
	if err != nil {
		return 0, err
	}
	defer func() { _ = sub.Unsubscribe() }()
	if err := conn.PublishRequest(rawSubject, sub.Subject, nil); err != nil {
		return 0, err
	}
	select {
	case n = <-done:
		return n, nil
	case <-time.After(10 * time.Second):
		return 0, nats.ErrTimeout
	}
}

func streamBulk(ctx context.Context, many *requestmany.Many) (n int, _ error) {
	for chunk, err := range download.Act(ctx, many, question{}) {
		if err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}
