package courier

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

const maxBody = 4 << 20

// letter is a driver.Message as it travels.
type letter struct {
	Kind   string
	Traits driver.Trait
	Topic  string
	Body   []byte
	Header nats.Header
	Meta   driver.Meta
	Left   time.Duration
	Only   uint64
	Depth  uint8
	Named  uint8
}

// answer is a driver.Reply as it travels.
type answer struct {
	Body, Err []byte
	Header    nats.Header
}

// transport carries one topic's calls over HTTP, to one peer.
type transport struct {
	host   driver.Host
	peer   string
	client *http.Client

	mu     sync.RWMutex // read-locked while a message is passed on
	routes int
}

func addTransport(host *core.Host, cfg Config) error {
	t := &transport{host: host.Driver(), peer: cfg.Peer, client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
	if err := t.host.SetTransport(cfg.Topic, t); err != nil || cfg.Listen == "" {
		return err
	}
	server := &http.Server{Handler: t, ReadHeaderTimeout: time.Minute}
	return host.Hook(core.Hook{
		Name: id,
		Start: func(context.Context) error {
			listener, err := host.Listen(cfg.Listen)
			if err == nil {
				go func() { _ = server.Serve(listener) }()
			}
			return err
		},
		Stop: server.Shutdown,
	})
}

// Serve implements driver.Transport.
func (t *transport) Serve(_ context.Context, routes []driver.Route) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.routes += len(routes)
	return nil
}

// Leave implements driver.Transport.
func (t *transport) Leave(_ context.Context, routes []driver.Route, _ bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.routes -= len(routes)
	return nil
}

// Send implements driver.Transport.
func (t *transport) Send(ctx context.Context, m driver.Message, _ driver.Target) driver.Reply {
	left := m.Deadline - driver.Now()
	ctx, cancel := context.WithTimeout(ctx, left)
	defer cancel()
	a, err := t.post(ctx, letter{
		Kind: m.Kind.String(), Traits: m.Kind.Traits(), Topic: m.Topic, Body: m.Body, Header: m.Header,
		Meta: m.Meta, Left: left, Only: m.Only, Depth: m.Depth, Named: m.Named,
	})
	switch op, _ := errors.AsType[*net.OpError](err); {
	case err != nil && ctx.Err() != nil:
		return driver.Reply{Err: driver.CallError(ctx.Err())}
	case op != nil && op.Op == "dial":
		return driver.Reply{Err: driver.Refuse(driver.ErrUnavailable, "the courier's peer is down"), Undelivered: true}
	case err != nil:
		return driver.Reply{Err: driver.CallError(driver.ErrUnavailable.Withf("%w", err))}
	case a.Err != nil:
		return driver.Reply{Err: driver.DecodeError(a.Err), Header: a.Header}
	}
	return driver.Reply{Body: a.Body, Header: a.Header}
}

func (t *transport) post(ctx context.Context, l letter) (a answer, _ error) {
	body, err := json.Marshal(l)
	if err != nil {
		return a, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+t.peer, bytes.NewReader(body))
	if err != nil {
		return a, err
	}
	response, err := t.client.Do(request)
	if err != nil {
		return a, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&a)
	return a, err
}

func (t *transport) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var l letter
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody)).Decode(&l); err != nil {
		http.Error(w, "malformed letter", http.StatusBadRequest)
		return
	}
	m := driver.Message{
		Topic: l.Topic, Body: l.Body, Header: l.Header, Meta: l.Meta, Deadline: driver.Now() + l.Left,
		Only: l.Only, Depth: l.Depth, Named: l.Named,
	}
	if l.Kind != core.KindAct.String() {
		m.Kind = driver.NewKind(l.Kind, l.Traits)
	}
	if m.Kind != driver.Event { // which outlives the request
		m.Context = r.Context()
	}
	reply := <-t.receive(m)
	a := answer{Body: reply.Body, Header: reply.Header}
	if reply.Err != nil {
		a.Err = driver.EncodeError(reply.Err, maxBody)
	}
	_ = json.NewEncoder(w).Encode(a)
}

func (t *transport) receive(m driver.Message) <-chan driver.Reply {
	replies := make(chan driver.Reply, 1)
	to := driver.Address{Responder: driver.ResponderFunc(func(r driver.Reply) { replies <- r })}
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.routes == 0 || !t.host.Receive(m, to) {
		replies <- driver.Reply{Err: driver.Refuse(driver.ErrUnavailable, "the courier's peer serves nothing")}
	}
	return replies
}
