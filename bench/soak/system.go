package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/core"
)

// system is three servers and two workers in processes of their own, and here the general service and a caller.
type system struct {
	dir        string
	ports      []string // the nodes' client ports, then their cluster ports
	nodes      [3]*child.Process
	workers    [2]*child.Process
	hosts      []*core.Host
	turn, jobs atomic.Int64
	tally      tally
}

func urls(ports []string) string {
	return "nats://127.0.0.1:" + strings.Join(ports, ",nats://127.0.0.1:")
}

func (s *system) runsFile() string { return filepath.Join(s.dir, "runs") }

func (s *system) startNode(i int) (err error) {
	s.nodes[i], err = child.Start("node", s.ports[i], s.ports[3+i], urls(s.ports[3:]))
	time.Sleep(1500 * time.Millisecond) // the others retry their routes once a second
	return err
}

func (s *system) startWorker(i int) (err error) {
	s.workers[i], err = child.Start("worker", urls(s.ports[:3]), s.runsFile())
	return err
}

func (s *system) start() error {
	for range 6 {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		_, port, _ := net.SplitHostPort(l.Addr().String())
		s.ports = append(s.ports, port)
		_ = l.Close()
	}
	if err := errors.Join(s.startNode(0), s.startNode(1), s.startNode(2), s.startWorker(0), s.startWorker(1)); err != nil {
		return err
	}
	for _, name := range []string{"caller", "tax"} {
		host, err := connect(urls(s.ports[:3]), name)
		if err == nil && name == "tax" {
			_, err = rate.Add(host, func(context.Context, job) (string, error) { return "general", nil })
		}
		if err != nil {
			return err
		}
		if err := host.Start(context.Background()); err != nil {
			return err
		}
		s.hosts = append(s.hosts, host)
	}
	return nil
}

func (s *system) stop() {
	for _, p := range slices.Concat(s.workers[:], s.nodes[:]) {
		if p != nil {
			p.Kill()
		}
	}
}

// fault is something that goes wrong, and the errors that calls may get meanwhile.
type fault struct {
	name    string
	cause   func() error
	allowed []error
}

func (s *system) faults() []fault {
	lost := []error{core.ErrUnavailable, context.DeadlineExceeded}
	busy := []error{core.ErrOverloaded, context.DeadlineExceeded}
	replace := func(group []*child.Process, end func(*child.Process), start func(int) error) func() error {
		return func() error {
			i := int(s.turn.Add(1)) % len(group)
			end(group[i])
			return start(i)
		}
	}
	stop, kill := (*child.Process).Stop, (*child.Process).Kill
	restart := replace(s.workers[:], stop, s.startWorker)
	return []fault{
		{"5 rolling restarts", func() error { return errors.Join(restart(), restart(), restart(), restart(), restart()) }, nil},
		{"a worker is killed", replace(s.workers[:], kill, s.startWorker), lost},
		{"a server is killed", replace(s.nodes[:], kill, s.startNode), lost},
		{"a server is a lame duck", replace(s.nodes[:], stop, s.startNode), lost},
		{"20,000 calls at once", func() error { return s.burst("20,000 calls at once (the flood)", 20000, "queue", busy...) }, busy},
		{"panics, huge replies and junk", s.misbehave, nil},
	}
}

func (s *system) burst(name string, n int, do string, allowed ...error) error {
	var calls errgroup.Group
	for range n {
		calls.Go(func() error { return s.call(s.hosts[0], name, do, time.Second, allowed) })
	}
	return calls.Wait()
}

func (s *system) misbehave() error {
	for _, subject := range []string{"tax", "_PB.tell.all.tax", "_PB.ask.all.tax", "_PB.cancel.all.tax"} {
		for _, junk := range []string{"", "null", `{"op":`, "\x01\xff\xff"} {
			if err := s.hosts[0].Conn().PublishRequest(subject, fmt.Sprint("_INBOX.junk.", len(junk)), []byte(junk)); err != nil {
				return err
			}
		}
	}
	return errors.Join(s.burst("panics", 20, "panic", core.ErrInternal), s.burst("2 MB replies", 5, "huge", core.ErrTooLarge))
}

// underLoad runs a fault beside 32 callers, then checks the recovery and the books.
func (s *system) underLoad(f fault) error {
	var over atomic.Bool
	var callers errgroup.Group
	for i := range 32 {
		callers.Go(func() (err error) {
			for err == nil && !over.Load() {
				err = s.call(s.hosts[i%2], f.name, "", 2*time.Second, f.allowed)
				time.Sleep(time.Millisecond)
			}
			return err
		})
	}
	time.Sleep(300 * time.Millisecond)
	err := f.cause()
	over.Store(true)
	err = errors.Join(err, callers.Wait())
	for _, host := range s.hosts {
		err = errors.Join(err, s.call(host, "a fresh call afterwards", "", 2*time.Second, nil))
	}
	return errors.Join(err, s.tally.settle(s.runsFile()))
}
