package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/patchbay-go/patchbay/bench/internal/orders"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/cache"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/plugins/idempotency"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/upload"
	"github.com/patchbay-go/patchbay/tap"
)

// call does one piece of work for one of the concurrent callers.
type call func(ctx context.Context, caller int, in orders.Order) error

// opener returns the call once its host has started. What it opens lasts until ctx ends.
type opener func(ctx context.Context) (call, error)

// work is something that users call. Both functions get a host that has not started.
type work struct {
	name    string
	serve   func(*core.Host) error
	prepare func(*core.Host) (opener, error)
}

const maxCallers, chunks = 64, 10

var (
	add     = core.Define[orders.Order, orders.Total]("topic:orders,cmd:add")
	list    = requestmany.DefineStream[orders.Order, orders.Total]("topic:orders,cmd:list")
	attach  = upload.Define[struct{}, int64]("topic:orders,cmd:attach")
	placed  = streaming.Define[orders.Order]("placed")
	changed = core.DefineEvent[orders.Order]("topic:changed")
)

var works = []work{
	{"act", add.Handle(sum), acting(nil)},
	{"tapped", add.Handle(sum), tapped},
	{"cached", func(h *core.Host) error {
		_, err := cache.New(h, cache.Config{})
		return errors.Join(err, add.Handle(sum, cache.For(time.Hour))(h))
	}, acting(nil)},
	{"idempotent", func(h *core.Host) error {
		_, err := idempotency.New(h, idempotency.Config{})
		return errors.Join(err, add.Handle(sum, idempotency.Keep(time.Second))(h))
	}, acting(func() core.CallOption { return idempotency.Key(nuid.Next()) })},
	{"stream", serveStream, streamed},
	{"upload", serveUpload, uploading},
	{"durable", serveDurable, storing},
	{"feed", serveFeed, viewing},
}

func sum(_ context.Context, in orders.Order) (orders.Total, error) { return orders.Add(in), nil }

func ready(c call) opener {
	return func(context.Context) (call, error) { return c, nil }
}

func acting(option func() core.CallOption) func(*core.Host) (opener, error) {
	return func(h *core.Host) (opener, error) {
		return ready(func(ctx context.Context, _ int, in orders.Order) error {
			if option == nil {
				return in.Check(add.Act(ctx, h, in))
			}
			return in.Check(add.Act(ctx, h, in, option()))
		}), nil
	}
}

// tapped is an act while a tap follows everything.
func tapped(h *core.Host) (opener, error) {
	act, err := acting(nil)(h)
	return func(ctx context.Context) (call, error) {
		session, err := tap.Open(ctx, h, tap.Filter{})
		if err != nil {
			return nil, err
		}
		go func() {
			for err := error(nil); err == nil; _, err = session.Next(ctx) {
			}
		}()
		return act(ctx)
	}, err
}

func serveStream(h *core.Host) error {
	many, err := requestmany.New(h, requestmany.Config{})
	if err == nil {
		_, err = list.Add(many, func(_ context.Context, in orders.Order, send func(orders.Total) error) (err error) {
			for i := 0; i < chunks && err == nil; i++ {
				err = send(orders.Add(in))
			}
			return err
		})
	}
	return err
}

func streamed(h *core.Host) (opener, error) {
	many, err := requestmany.New(h, requestmany.Config{})
	return ready(func(ctx context.Context, _ int, in orders.Order) error {
		for total, err := range list.Act(ctx, many, in) {
			if err = in.Check(total, err); err != nil {
				return err
			}
		}
		return nil
	}), err
}

func serveUpload(h *core.Host) error {
	_, err := attach.Add(h, func(_ context.Context, _ struct{}, file upload.File) (int64, error) { return io.Copy(io.Discard, file) })
	return err
}

// uploading sends a file of 1 KB for each line of the order.
func uploading(h *core.Host) (opener, error) {
	content := make([]byte, 4<<20)
	return ready(func(ctx context.Context, _ int, in orders.Order) error {
		file := content[:len(in.Lines)*1000]
		n, err := attach.Act(ctx, h, struct{}{}, upload.File{Reader: bytes.NewReader(file)})
		if err == nil && n != int64(len(file)) {
			err = fmt.Errorf("%d of %d bytes arrived", n, len(file))
		}
		return err
	}), nil
}

// serveDurable tells the caller, whose number is in the order, that its message has been handled.
func serveDurable(h *core.Host) error {
	if _, err := streaming.New(h, streaming.Config{}); err != nil {
		return err
	}
	_, err := placed.On(h, func(_ context.Context, in orders.Order) error { return h.Conn().Publish("handled", []byte{byte(in.A)}) })
	return err
}

func storing(h *core.Host) (opener, error) {
	var handled [maxCallers]chan struct{}
	for i := range handled {
		handled[i] = make(chan struct{}, 1)
	}
	_, subErr := h.Conn().Subscribe("handled", func(msg *nats.Msg) { handled[msg.Data[0]] <- struct{}{} })
	_, err := streaming.New(h, streaming.Config{})
	return ready(func(ctx context.Context, caller int, in orders.Order) error {
		in.A = caller
		if _, err := placed.Publish(ctx, h, in); err != nil {
			return err
		}
		<-handled[caller]
		return nil
	}), errors.Join(subErr, err)
}

// serveFeed is a gateway, which tells its address to whoever asks.
func serveFeed(h *core.Host) error {
	_, guarded := auth.From(h)
	g, err := gateway.New(h, gateway.Config{Address: "127.0.0.1:0", Routes: []gateway.Route{{Path: "/changes/{a}", Events: changed.Pattern(), Public: !guarded}}})
	if err == nil {
		_, err = h.Add("topic:address", func(context.Context, *core.Request) (any, error) { return g.Addr(), nil })
	}
	return err
}

// viewing gives each caller a viewer, which gets that caller's events.
func viewing(h *core.Host) (opener, error) {
	return func(ctx context.Context) (call, error) {
		var address string
		if err := h.Act(ctx, "topic:address", nil, &address); err != nil {
			return nil, err
		}
		var viewers [maxCallers]*bufio.Scanner
		for i := range viewers {
			req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/changes/"+strconv.Itoa(i), nil)
			if err != nil {
				return nil, err
			}
			req.Header.Set("Authorization", core.Meta(ctx, core.MetaAuthorization))
			resp, err := http.DefaultClient.Do(req) //nolint:bodyclose // when ctx ends
			if err != nil {
				return nil, err
			} else if resp.StatusCode != http.StatusOK {
				return nil, errors.New(resp.Status)
			}
			viewers[i] = bufio.NewScanner(resp.Body)
			viewers[i].Buffer(nil, 1<<20)
		}
		return func(ctx context.Context, caller int, in orders.Order) error {
			in.A = caller
			if err := changed.Publish(ctx, h, in); err != nil {
				return err
			}
			for lines := viewers[caller]; lines.Scan(); {
				if bytes.HasPrefix(lines.Bytes(), []byte("data: ")) {
					return nil
				}
			}
			return errors.Join(errors.New("the feed has ended"), viewers[caller].Err())
		}, nil
	}, nil
}
