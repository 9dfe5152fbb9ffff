package requestmany

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// routeOptions makes a route a stream's. Only a plain client's request gets
// the route's timeout, since hosts send their own: that is how it is recognised.
func (m *Many) routeOptions(format string, opts []core.RouteOption) []core.RouteOption {
	return append(slices.Clip(opts), core.Attach(driver.Note{Key: NoteStream, Value: format}), core.Timeout(Forever), core.Use(m.admit))
}

func isTimed(req *core.Request) bool { return time.Until(req.Deadline()) < Forever/2 }

// admit refuses, before the handler, every call that could not read a stream.
func (m *Many) admit(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		if _, _, err := m.orderIn(core.RequestFrom(ctx)); err != nil {
			return nil, err
		}
		return next(ctx, req)
	}
}

func (m *Many) orderIn(req *core.Request) (o order, plain bool, err error) {
	switch {
	case req == nil:
		return o, false, core.ErrInternal.Withf("middleware must pass on a context derived from the one that it got")
	case req.Kind == core.KindAct && req.Reply != "" && m.conn != nil && !isTimed(req):
		return order{inbox: req.Reply, beat: min(max(m.idleOf(req)/4, minBeat), maxBeat)}, true, nil
	case req.Kind != KindStream:
		return o, false, core.ErrInvalid.Withf("%s streams its replies, so it must be called as a stream", req.Pattern)
	}
	if o, err = parseOrder(req.Header.Get(headerStream)); err == nil && !m.isOwn(o.inbox) && (m.conn == nil || !m.host.Driver().CanAnswer(o.inbox)) {
		err = core.ErrInvalid.Withf("the subject for the chunks is not an inbox")
	}
	return o, false, err
}

func (m *Many) isOwn(inbox string) bool { return strings.HasPrefix(inbox, m.inbox+".") }

func (m *Many) idleOf(req *core.Request) time.Duration {
	if idle, _ := core.Attached[idleTime](req); idle > 0 {
		return time.Duration(idle)
	}
	return m.cfg.Idle
}

// untimed hides a stream's distant deadline, so that nested acts get the default one.
type untimed struct{ context.Context }

func (untimed) Deadline() (time.Time, bool) { return time.Time{}, false }

// serve runs a stream's handler, and returns the reply to its act.
func (m *Many) serve(ctx context.Context, format string, handle func(context.Context, *sender) error) (core.Raw, error) {
	req := core.RequestFrom(ctx)
	o, plain, err := m.orderIn(req)
	if err != nil {
		return nil, err
	}
	if !isTimed(req) {
		ctx = untimed{ctx}
	}
	s := &sender{
		many: m, order: o, plain: plain, local: !plain && m.isOwn(o.inbox),
		subject: driver.SideSubject(rand.Text(), req.Topic), credited: make(signal, 1), limit: m.maxChunk(),
	}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	defer context.AfterFunc(m.overdue, func() { s.cancel(m.errStopping()) })()
	err = s.run(req, format, handle)
	switch {
	case err != nil && !plain:
		return nil, endedError{err}
	case err != nil || plain:
		return nil, err // an empty reply is a plain client's sentinel
	}
	return codec.Marshal(summary{s.count, s.subject})
}

func (m *Many) maxChunk() int {
	limit := int64(m.host.Config().MaxPayload)
	if m.conn != nil && m.conn.MaxPayload() > 0 {
		limit = m.conn.MaxPayload()
	}
	return int(max(limit-chunkHeadroom, 1))
}

func (s *sender) run(req *core.Request, format string, handle func(context.Context, *sender) error) error {
	m := s.many
	m.mu.Lock()
	m.senders[s.subject] = s
	m.mu.Unlock()
	var sub *nats.Subscription
	defer func() { // also after a panic
		s.cancel(errReturned)
		if !s.plain {
			_ = s.announce(headerEnd) // the caller notices its absence
		}
		unsubscribe(sub)
		s.untap()
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.senders, s.subject)
	}()
	var err error
	var reconnects uint64
	if !s.local {
		reconnects = m.conn.Stats().Reconnects
		if sub, err = m.conn.Subscribe(s.subject, s.onDirect); err != nil {
			return errLost("%w", err)
		}
	}
	s.heard.Store(int64(now()))
	if !s.plain {
		if err := s.open(req, format); err != nil {
			return errLost("%w", err)
		}
	}
	go s.watch(m.idleOf(req))
	err = handle(s.ctx, s)
	if err == nil && s.plain {
		err = s.settle(reconnects)
	}
	// A handler that returns nil when it is cut off has still not sent everything.
	s.cancel(errReturned)
	if cause := context.Cause(s.ctx); cause != errReturned { //nolint:errorlint // this very value
		return cause
	}
	return err
}

func (s *sender) open(req *core.Request, format string) error {
	idle, _ := core.Attached[idleTime](req)
	o := opening{format: format, idle: time.Duration(idle), timed: isTimed(req), tapped: !s.local && req.Reply != ""}
	if o.tapped {
		if err := s.many.tap(s, req.Topic); err != nil {
			return err
		}
	}
	return s.post(headerOpen, o.header(), nil)
}

// settle keeps a plain client's sentinel, which a relaying host may send, behind the chunks.
func (s *sender) settle(reconnects uint64) error {
	const clusterLag = 25 * time.Millisecond
	conn := s.many.conn
	if err := conn.FlushTimeout(s.many.cfg.Idle); err != nil {
		return errLost("%w", err)
	}
	if conn.Stats().Reconnects != reconnects {
		return errLost("the service's connection to NATS broke")
	}
	if conn.ConnectedClusterName() != "" {
		time.Sleep(clusterLag)
	}
	return nil
}

// tap listens on a topic for the credit of callers that may publish nowhere
// else. Hosts ignore such a message, since its reply subject is Patchbay's own.
type tap struct {
	sub   *nats.Subscription
	topic string
	users int
}

func (m *Many) tap(s *sender, topic string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.taps[topic]
	if t == nil {
		sub, err := m.conn.Subscribe(topic, func(msg *nats.Msg) {
			if to := m.sender(msg.Reply); to != nil {
				to.onCredit(msg.Data)
			}
		})
		if err != nil {
			return err
		}
		t = &tap{sub: sub, topic: topic}
		m.taps[topic] = t
	}
	t.users++
	s.tap.Store(t)
	return nil
}

func (s *sender) untap() {
	t, m := s.tap.Swap(nil), s.many
	if t == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if t.users--; t.users == 0 {
		unsubscribe(t.sub)
		delete(m.taps, t.topic)
	}
}

func (m *Many) sender(subject string) *sender {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.senders[subject]
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }
