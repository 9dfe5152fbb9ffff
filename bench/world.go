package main

import (
	"context"
	"errors"
	"slices"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"google.golang.org/grpc"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/core"
)

// world is the server, the services and this process's connections to them.
type world struct {
	url      string
	children []*child.Process
	nc       *nats.Conn
	caller   *core.Host
	grpc     *grpc.ClientConn
	node     map[string]bool // the Node peers whose services run

	inProcess *nats.Conn // with a micro service of its own
	monolith  *core.Host
}

func newWorld() (w *world, err error) {
	w = &world{node: map[string]bool{}}
	defer func() {
		if err != nil {
			w.close()
		}
	}()
	if w.url, err = w.keep(child.Start("server")); err != nil {
		return w, err
	}
	for _, role := range []string{"peers", "patchbay"} {
		if _, err = w.keep(child.Start(role, w.url, *profile)); err != nil {
			return w, err
		}
	}
	address, err := w.keep(child.Start("grpc"))
	if err != nil {
		return w, err
	}
	if w.grpc, err = dialGRPC(address); err != nil {
		return w, err
	}
	if w.nc, err = nats.Connect(w.url); err != nil {
		return w, err
	}
	if w.caller, err = w.newCaller(); err != nil {
		return w, err
	}
	return w, w.startMonolith()
}

func (w *world) newCaller() (*core.Host, error) {
	nc, err := nats.Connect(w.url)
	if err != nil {
		return nil, err
	}
	return startHost("caller", nc)
}

func (w *world) keep(p *child.Process, err error) (string, error) {
	if err != nil {
		return "", err
	}
	w.children = append(w.children, p)
	return p.Ready, nil
}

func (w *world) startMonolith() error {
	s, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true, NoLog: true})
	if err != nil {
		return err
	}
	s.Start()
	var conns [3]*nats.Conn
	for i := range conns {
		if conns[i], err = nats.Connect("", nats.InProcessServer(s)); err != nil {
			return err
		}
	}
	w.inProcess = conns[0]
	w.monolith, err = startHost("monolith", conns[1], addRoutes)
	return errors.Join(err, serveMicro(conns[2], standardJSON), conns[2].Flush())
}

func (w *world) close() {
	if w.caller != nil {
		_ = w.caller.Stop(context.Background())
	}
	for _, p := range slices.Backward(w.children) {
		p.Stop()
	}
}
