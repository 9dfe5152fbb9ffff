// Ticker shows a plugin that runs a goroutine for as long as its host serves.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
)

var tick = core.DefineEvent[struct{}]("topic:tick")

var plugin = core.Plugin[struct{}, *ticker]{ID: "ticker", Summary: "Publish an event each second", New: newTicker}

type ticker struct {
	host *core.Host
	stop context.CancelFunc
	done chan struct{}
}

// newTicker starts nothing, because its host may never start.
func newTicker(host *core.Host, _ struct{}) (*ticker, error) {
	t := &ticker{host: host, done: make(chan struct{})}
	if err := core.Decorate(host, t); err != nil {
		return nil, err
	}
	return t, host.Hook(core.Hook{Name: "ticker", Open: t.open, Close: t.close})
}

func (t *ticker) open(context.Context) error {
	fmt.Println("opening")
	// The hook's own context is only for starting, so the goroutine gets another.
	ctx, stop := context.WithCancel(context.Background())
	t.stop = stop
	go t.run(ctx)
	return nil
}

func (t *ticker) run(ctx context.Context) {
	defer close(t.done)
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		if err := tick.Publish(ctx, t.host, struct{}{}); err != nil {
			t.host.Logger().Warn("a tick was lost", "error", err)
		}
	}
}

func (t *ticker) close(ctx context.Context) error {
	t.stop()
	select {
	case <-t.done:
		fmt.Println("closed")
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func main() {
	app.Main(app.Plugins(plugin), app.Routes(tick.Handle(func(context.Context, struct{}) error {
		fmt.Println("tick")
		return nil
	})))
}
