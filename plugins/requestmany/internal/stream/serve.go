package stream

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// IdleTime replaces Config.Idle for a route. It is a value for core.Attach.
type IdleTime time.Duration

// RouteOptions make a route a stream's. Only a plain client's request gets
// the route's timeout, since hosts send their own: that is how it is recognised.
func (e *Endpoint) RouteOptions() []core.RouteOption {
	return []core.RouteOption{core.Timeout(Forever), core.Use(e.admit)}
}

func isTimed(req *core.Request) bool { return time.Until(req.Deadline()) < Forever/2 }

// admit refuses, before the handler, every call that could not read a stream.
func (e *Endpoint) admit(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		if _, _, err := e.orderIn(core.RequestFrom(ctx)); err != nil {
			return nil, err
		}
		return next(ctx, req)
	}
}

func (e *Endpoint) orderIn(req *core.Request) (o order, plain bool, err error) {
	switch {
	case req == nil:
		return o, false, core.ErrInternal.Withf("middleware must pass on a context derived from the one that it got")
	case req.Kind == core.KindAct && req.Reply != "" && e.conn != nil && !isTimed(req):
		return order{inbox: req.Reply, beat: min(max(e.idleOf(req)/4, minBeat), maxBeat)}, true, nil
	case req.Kind != Kind:
		return o, false, core.ErrInvalid.Withf("%s streams its replies, so it must be called as a stream", req.Pattern)
	}
	if o, err = parseOrder(req.Header.Get(headerStream)); err == nil && !e.isOwn(o.inbox) && (e.conn == nil || !e.host.Driver().CanAnswer(o.inbox)) {
		err = core.ErrInvalid.Withf("the subject for the chunks is not an inbox")
	}
	return o, false, err
}

func (e *Endpoint) isOwn(inbox string) bool { return strings.HasPrefix(inbox, e.inbox+".") }

func (e *Endpoint) idleOf(req *core.Request) time.Duration {
	if idle, _ := core.Attached[IdleTime](req); idle > 0 {
		return time.Duration(idle)
	}
	return e.cfg.Idle
}

// untimed hides a stream's distant deadline, so that nested acts get the default one.
type untimed struct{ context.Context }

func (untimed) Deadline() (time.Time, bool) { return time.Time{}, false }

// Serve runs a stream's handler, and returns the reply to its act.
func (e *Endpoint) Serve(ctx context.Context, format string, handle func(context.Context, *Sender) error) (core.Raw, error) {
	req := core.RequestFrom(ctx)
	o, plain, err := e.orderIn(req)
	if err != nil {
		return nil, err
	}
	if !isTimed(req) {
		ctx = untimed{ctx}
	}
	s := &Sender{
		endpoint: e, order: o, plain: plain, local: !plain && e.isOwn(o.inbox),
		subject: driver.SideSubject(rand.Text(), req.Topic), credited: make(signal, 1), limit: e.maxChunk(),
	}
	if grant, ok := parseCount(req.Header.Get(headerGrant)); ok && !plain && !s.local {
		s.granting = true
		s.granted.Store(grant)
	}
	s.ctx, s.cancel = context.WithCancelCause(context.WithValue(ctx, senderKey{req}, s))
	defer context.AfterFunc(e.overdue, func() { s.cancel(e.errStopping()) })()
	err = s.run(req, format, handle)
	switch {
	case err != nil && !plain:
		return nil, endedError{err}
	case err != nil || plain:
		return nil, err // an empty reply is a plain client's sentinel
	}
	return codec.Marshal(summary{s.count, s.subject})
}

func (e *Endpoint) maxChunk() int {
	limit := int64(e.host.Config().MaxPayload)
	if e.conn != nil && e.conn.MaxPayload() > 0 {
		limit = e.conn.MaxPayload()
	}
	return int(max(limit-chunkHeadroom, 1))
}

func (s *Sender) run(req *core.Request, format string, handle func(context.Context, *Sender) error) error {
	e := s.endpoint
	e.mu.Lock()
	e.senders[s.subject] = s
	e.mu.Unlock()
	var sub *nats.Subscription
	defer func() { // also after a panic
		s.cancel(errReturned)
		if !s.plain {
			s.posting.Lock()
			_ = s.announce(headerEnd) // the caller notices its absence
			s.posting.Unlock()
		}
		_ = sub.Unsubscribe() // fails only if there is none
		s.untap()
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.senders, s.subject)
	}()
	var reconnects uint64
	if !s.local {
		reconnects = e.conn.Stats().Reconnects
		var err error
		if sub, err = e.conn.Subscribe(s.subject, s.onDirect); err != nil {
			return Lost("%w", err)
		}
	}
	s.heard.Store(int64(driver.Now()))
	if !s.plain {
		if err := s.open(req, format); err != nil {
			return Lost("%w", err)
		}
	}
	go s.watch(e.idleOf(req))
	err := handle(s.ctx, s)
	if err == nil && s.plain {
		err = s.settle(reconnects)
	} else if err == nil {
		s.posting.Lock()
		err = s.sendHeaders() // if there was no chunk
		s.posting.Unlock()
	}
	// A handler that returns nil when it is cut off has still not sent everything.
	s.cancel(errReturned)
	if cause := context.Cause(s.ctx); cause != errReturned { //nolint:errorlint // this very value
		return cause
	}
	return err
}

func (s *Sender) open(req *core.Request, format string) error {
	idle, _ := core.Attached[IdleTime](req)
	o := opening{format: format, idle: time.Duration(idle), timed: isTimed(req), tapped: !s.local && req.Reply != ""}
	if o.tapped {
		if err := s.tapTopic(req.Topic); err != nil {
			return err
		}
	}
	return s.post(headerOpen, o.header(), nil)
}

// settle keeps a plain client's sentinel, which a relaying host may send, behind the chunks.
func (s *Sender) settle(reconnects uint64) error {
	const clusterLag = 25 * time.Millisecond
	conn := s.endpoint.conn
	if err := conn.FlushTimeout(s.endpoint.cfg.Idle); err != nil {
		return Lost("%w", err)
	}
	if conn.Stats().Reconnects != reconnects {
		return Lost("the service's connection to NATS broke")
	}
	if conn.ConnectedClusterName() != "" {
		time.Sleep(clusterLag)
	}
	return nil
}
