package lifecycle

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"go.uber.org/fx"

	"github.com/patchbay-go/patchbay/core"
)

// Split cuts a host's Start and Stop in two. Between outer and inner the host's
// plugins run and it can make calls, but it does not serve. Release runs once
// the host has stopped, or has failed to start.
func Split(host *core.Host, release func(context.Context) error) (outer, inner fx.Hook) {
	s := &split{host: host, release: release, starting: newPause(), stopping: newPause()}
	return fx.Hook{OnStart: s.startPlugins, OnStop: s.stopPlugins}, fx.Hook{OnStart: s.serve, OnStop: s.drain}
}

// split runs Start and Stop in goroutines, and holds each in the host's last hook.
type split struct {
	host               *core.Host
	release            func(context.Context) error
	starting, stopping *pause
	served             atomic.Bool
	stopOnce           sync.Once
}

var errCalledOff = errors.New("the start was called off")

// pause is a call that waits halfway.
type pause struct {
	reached, done chan struct{}
	resume        chan error
	err           error
}

func newPause() *pause {
	return &pause{reached: make(chan struct{}), done: make(chan struct{}), resume: make(chan error, 1)}
}

// begin runs call until it is held or has ended.
func (p *pause) begin(call func() error) error {
	go func() {
		defer close(p.done)
		p.err = call()
	}()
	select {
	case <-p.reached:
		return nil
	case <-p.done:
		return p.err
	}
}

// finish lets the call go on, with err as the result of hold.
func (p *pause) finish(err error) error {
	select {
	case p.resume <- err:
	default:
	}
	<-p.done
	return p.err
}

func (s *split) startPlugins(ctx context.Context) error {
	err := s.host.Hook(core.Hook{Name: "app", Start: s.holdStart, Stop: s.holdStop})
	if err == nil {
		err = s.starting.begin(func() error { return s.host.Start(ctx) })
	}
	if err != nil {
		return errors.Join(err, s.release(ctx))
	}
	return nil
}

func (s *split) holdStart(context.Context) error {
	close(s.starting.reached)
	return <-s.starting.resume
}

func (s *split) serve(context.Context) error {
	err := s.starting.finish(nil)
	s.served.Store(err == nil)
	return err
}

func (s *split) drain(ctx context.Context) (err error) {
	s.stopOnce.Do(func() {
		err = s.stopping.begin(func() error { return errors.Join(s.host.Stop(ctx), s.release(ctx)) })
		// fx skips the remaining hooks once ctx has ended.
		go func() {
			select {
			case <-ctx.Done():
				_ = s.stopping.finish(nil) // stopPlugins reports it, if it runs
			case <-s.stopping.done:
			}
		}()
	})
	return err
}

func (s *split) holdStop(context.Context) error {
	if !s.served.Load() {
		return nil
	}
	close(s.stopping.reached)
	return <-s.stopping.resume
}

func (s *split) stopPlugins(ctx context.Context) error {
	if !s.served.Load() {
		// The host undoes its own start, unless that has just succeeded.
		_ = s.starting.finish(errCalledOff)
	}
	_ = s.drain(ctx) // finish returns the same error
	return s.stopping.finish(nil)
}
