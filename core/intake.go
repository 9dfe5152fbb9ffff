package core

import (
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/directory"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// newCall makes the empty c a call of a frame that arrived at a given time.
func (h *Host) newCall(c *call, topic string, f *wire.Frame, at time.Duration) (*call, *Error) {
	c.host, c.depth, c.size = h, max(f.Depth, 1), int32(f.Size()+len(f.Meta))+callWeight // metadata is also held decoded
	c.only = f.Only
	c.req = Request{Kind: Kind(f.Kind), Unsampled: f.Unsampled, Topic: topic, Body: f.Body, Header: f.Header, Reply: f.Reply, call: c}
	if f.Timeout > 0 && c.req.Kind != KindEvent {
		c.req.deadline = at + f.Timeout
	}
	var err *Error
	switch {
	case c.req.Kind > KindDurable:
		err = refuse(ErrInvalid, "unknown kind of call %d", f.Kind)
	case f.Depth > MaxDepth:
		err = errTooDeep()
	case f.Meta != "":
		c.meta, err = parseMeta(f.Meta)
	}
	return c, err
}

func errTooDeep() *Error { return refuse(ErrLoop, "the limit is %d", MaxDepth) }

// readPlain makes a call of a message on a topic subject.
func (h *Host) readPlain(msg *nats.Msg) (*call, *Error) {
	var f wire.Frame
	unreadable := f.ReadCall(msg)
	var at time.Duration
	if msg.Reply == "" {
		f.Kind = byte(KindEvent)
	} else if at = now(); f.Kind == byte(KindEvent) {
		f.Kind = byte(KindAct)
	}
	c, err := h.newCall(new(call), msg.Subject, &f, at)
	if msg.Reply != "" {
		c.to = returnAddress{way: toSubject, subject: msg.Reply}
		if f.Timeout > 0 {
			c.to.way, c.to.cancelKey = toHost, callerKey(msg.Reply)
		}
	}
	if unreadable != nil {
		err = refuse(ErrInvalid, "%w", unreadable)
	}
	return c, err
}

// isPlumbing reports whether a topic that starts with a wildcard has caught
// traffic that was never meant for a route.
func (h *Host) isPlumbing(msg *nats.Msg) bool {
	filter := msg.Sub.Subject
	return (filter[0] == '*' || filter[0] == '>') && h.isOwnSubject(msg.Subject)
}

// isOwnSubject reports whether a subject belongs to NATS or Patchbay, rather than to users.
func (h *Host) isOwnSubject(s string) bool {
	return strings.HasPrefix(s, "$") || strings.HasPrefix(s, pattern.Reserved) ||
		strings.HasPrefix(s, nats.InboxPrefix) || strings.HasPrefix(s, h.inboxPrefix)
}

// onTopic takes a message that a queue group of actions received.
func (h *Host) onTopic(msg *nats.Msg) {
	if h.isPlumbing(msg) || msg.Reply != "" && !h.dir.CanAnswer(msg.Reply) {
		return
	}
	c, err := h.readPlain(msg)
	if msg.Reply == "" && msg.Header.Get(wire.HeaderKind) != "" {
		return // its publisher has run a Local action for it
	}
	var t directory.Target[*Route]
	if err == nil && msg.Reply != "" && isSwamped(msg.Sub) {
		err = h.errSwamped()
	}
	if err == nil {
		err = h.resolve(&t, c.req.Topic, c.req.Body, false)
	}
	switch {
	case err != nil:
		c.answer(nil, err)
	case t.Pattern != nil && !t.Reserved && t.Queue != msg.Sub.Queue:
		// The winner's own group has a copy, if it is still alive.
		if t.Own == nil {
			h.dir.Suspect(t.Host, msg.Subject)
		}
	default:
		c.group = &msg.Sub.Queue
		h.dispatch(c, &t)
	}
}

// Matching can be slower than the network. Past swampedAt, waiting calls are
// refused unread, long before nats.go would drop them in silence.
const (
	swampedAt     = 128 << 20
	backlogBytes  = 1 << 30
	backlogLength = 1 << 20
)

func isSwamped(sub *nats.Subscription) bool {
	length, bytes, _ := sub.Pending()
	return bytes > swampedAt || length > backlogLength/4
}

func (h *Host) errSwamped() *Error {
	return refuse(ErrOverloaded, "service %q receives calls faster than it can read them", h.cfg.Name)
}

func (h *Host) resolve(t *directory.Target[*Route], topic string, body []byte, elsewhere bool) *Error {
	if err := h.dir.Resolve(t, topic, body, elsewhere); err != nil {
		return refuse(ErrInvalid, "%w", err)
	}
	return nil
}

// dispatch runs an incoming call here, relays it or refuses it.
func (h *Host) dispatch(c *call, t *directory.Target[*Route]) {
	switch {
	case t.Own != nil && t.Own.offer(c, t.HasTopic, false):
	case t.Pattern != nil:
		h.relay(c, t.Timeout)
	case c.req.Kind != KindEvent:
		c.answer(nil, errNoPattern(c.req.Topic))
	}
}

func errNoPattern(topic string) *Error {
	return refuse(ErrNotFound, "no pattern of topic %q fits the message", topic)
}

// onDirect takes a shared message on the host's own subject for a topic.
func (h *Host) onDirect(msg *nats.Msg) {
	if !h.dir.CanAnswer(msg.Reply) {
		return
	}
	_, topic := wire.Split(msg.Subject)
	at, caller, swamped := now(), callerKey(inboxOf(msg.Reply)), isSwamped(msg.Sub)
	frames := wire.NewReader(msg.Data, wire.Calls)
	for f := (wire.Frame{}); frames.Next(&f); {
		c, err := h.newCall(spareCall(), topic, &f, at)
		c.to = returnAddress{way: toFrames, id: f.ID, cancelKey: caller + f.ID, subject: msg.Reply}
		if swamped {
			err = h.errSwamped()
		}
		if err == nil && f.Reply != "" && !h.dir.CanAnswer(f.Reply) {
			err = refuse(ErrInvalid, "the reply subject leads back into a topic")
		}
		if err == nil {
			err = h.takeDirect(c, &f)
		}
		if err != nil {
			c.answer(nil, err)
		}
	}
	if frames.Err != nil {
		h.warn("message refused", "subject", msg.Subject, "error", frames.Err)
	}
}

func (h *Host) takeDirect(c *call, f *wire.Frame) *Error {
	if f.Pinned {
		return h.offerExposed(c)
	}
	var t directory.Target[*Route]
	if err := h.resolve(&t, c.req.Topic, c.req.Body, false); err != nil {
		return err
	}
	if f.Aim != "" && t.Own == nil && !outranks(t.Pattern, f.Aim) {
		// A call only ever moves on to a more specific pattern, so it cannot circle.
		h.replies.put(reply{subject: c.to.subject, id: f.ID, status: wire.Misdirected})
		return nil
	}
	if c.req.Kind == KindEvent {
		c.answer(nil, nil)
		c.to = returnAddress{}
	}
	h.dispatch(c, &t)
	return nil
}

func outranks(p *pattern.Pattern, aim string) bool {
	aimed, err := pattern.Parse(aim)
	return p != nil && err == nil && pattern.Compare(p, aimed) < 0
}

// offerExposed gives a call to this host's own best action, whatever other hosts hold.
func (h *Host) offerExposed(c *call) *Error {
	m, err := h.matchOwn(&c.req, &h.exposed)
	if err == nil && (m.Value == nil || !m.Value.offer(c, m.HasTopic, false)) {
		return errNoPattern(c.req.Topic)
	}
	return err
}

func (h *Host) matchOwn(req *Request, indexes ...*pattern.Index[*Route]) (best pattern.Match[*Route], _ *Error) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	for _, index := range indexes {
		m, err := index.Best(req.Topic, req.Body, (*Route).readShape)
		if err != nil {
			return best, refuse(ErrInvalid, "%w", err)
		}
		if best.Pattern == nil || m.Pattern != nil && pattern.Compare(m.Pattern, best.Pattern) < 0 {
			best = m
		}
	}
	return best, nil
}
