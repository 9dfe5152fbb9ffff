package natsrpc

import (
	"time"

	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/wire"
)

const (
	// firstWindow is how many bytes of replies may be on their way to a caller that has not lately granted more.
	firstWindow = 1 << 20
	// windowLife is how long a grant holds, and how long a question waits for its answer.
	windowLife = time.Second
	// unpacedBytes is the size up to which a reply ignores the window.
	unpacedBytes = 1 << 10
	// At least the last historyBytes of replies are kept for historyLife, for a connection that breaks.
	historyBytes, historyLife = 1 << 20, 10 * time.Second
)

// flow paces the replies to one caller, so that they never pile up in its server. It is the replier's.
type flow struct {
	backlog                []reply
	sent, asked, confirmed int64 // bytes
	window                 int64
	askedAt, confirmedAt   time.Duration
	deaf                   bool // it has never answered, so it may lack the permission
}

func (f *flow) confirm(answer wire.Control) {
	f.confirmed, f.window, f.confirmedAt, f.deaf = max(f.confirmed, answer.Sent), answer.Window, clock.Now(), false
}

// replier publishes the host's replies, on one goroutine. Small ones share messages, and go
// first. Large ones take turns by caller, and are dropped once nobody waits for them.
type replier struct {
	*server
	frames  packer[*caller]
	backlog map[*caller]bool
	history [2]history
	unpaced bool
	now     time.Duration
}

// history is a generation of sent messages.
type history struct {
	last     time.Duration // when it was added to
	data     []byte
	messages []sentMessage
}

type sentMessage struct {
	to  *caller
	end int // in data
}

func newReplier(s *server) *replier {
	r := &replier{server: s, backlog: map[*caller]bool{}}
	r.frames = packer[*caller]{limit: s.MaxBody, send: func(b *batch) {
		r.remember(b)
		r.count(b.to, len(b.data), r.Conn.Publish(b.subject, b.data))
	}}
	return r
}

func (r *replier) send(replies []reply) {
	r.now = clock.Now()
	for i := range replies {
		switch next := &replies[i]; {
		case next.errand != nil:
			r.frames.flush()
			next.errand(r)
		case next.plain || len(next.Body) > unpacedBytes && (len(next.Body) > shareBytes || r.blocked(next.to)):
			next.to.flow.backlog, r.backlog[next.to] = append(next.to.flow.backlog, *next), true
		default:
			r.pack(next)
		}
	}
	if r.frames.flush(); len(r.backlog) > 0 && r.sendBacklog() {
		r.replies.put(reply{errand: func(*replier) {}}) // the rest follows whatever has come meanwhile
	}
	r.backlogged.Store(len(r.backlog) > 0)
}

func (r *replier) pack(next *reply) {
	b := r.frames.room(next.to, wire.HeaderSize(next.Header)+len(next.Body))
	if len(b.data) == 0 {
		b.subject, b.to, b.data = next.subject, next.to, append(b.data, wire.Replies)
	}
	b.data = wire.AppendReply(b.data, next.id, next.status, next.Header, next.Body)
	next.Release()
}

// sendBacklog gives each caller a turn, and reports whether more could be sent at once.
func (r *replier) sendBacklog() (more bool) {
	away := r.Conn.IsReconnecting()
	for c := range r.backlog {
		f, budget := &c.flow, shareBytes
		for r.now = clock.Now(); len(f.backlog) > 0 && budget > 0; f.backlog = f.backlog[1:] {
			next := &f.backlog[0]
			if next.Deadline != 0 && next.Deadline < r.now {
				next.Release()
			} else if away || r.blocked(c) {
				break
			} else if budget -= len(next.Body); next.plain {
				r.count(c, len(next.Body), r.publishPlain(next.subject, &next.Reply))
				next.Release()
			} else {
				r.pack(next)
			}
			*next = reply{}
		}
		if r.frames.flush(); len(f.backlog) == 0 {
			f.backlog = nil
			delete(r.backlog, c)
		}
		more = more || budget <= 0 && f.backlog != nil
	}
	return more
}

func (r *replier) window(f *flow) int64 {
	if r.now-f.confirmedAt > windowLife || f.confirmedAt == 0 {
		return firstWindow
	}
	return max(f.window, shareBytes)
}

// blocked reports whether a caller's window is full, and asks it for more if so.
func (r *replier) blocked(c *caller) bool {
	f := &c.flow
	if f.sent-f.confirmed < r.window(f) || f.deaf || r.unpaced {
		return false
	}
	if late := r.now-f.askedAt > windowLife; late && f.confirmedAt == 0 && f.askedAt != 0 {
		f.deaf = true
	} else if late || f.asked < f.sent && f.confirmedAt != 0 {
		r.askForWindow(c)
	}
	return !f.deaf
}

func (r *replier) askForWindow(c *caller) {
	c.mu.Lock()
	controls, gone := c.controls, c.gone
	c.mu.Unlock()
	if f := &c.flow; !controls || gone {
		f.deaf = true
	} else {
		if f.asked = f.sent; f.confirmedAt != 0 || f.askedAt == 0 {
			f.askedAt = r.now
		}
		c.ask(wire.Control{Asked: r.now})
	}
}

// count follows each publish.
func (r *replier) count(c *caller, size int, err error) {
	if err != nil && r.Conn.IsConnected() {
		r.Warn("replies not sent", "error", err)
	}
	f := &c.flow
	if f.sent += int64(size); !f.deaf && f.sent-f.asked >= r.window(f)/4 {
		r.askForWindow(c)
	}
}

func (r *replier) remember(b *batch) {
	const messageWeight = 16
	h := &r.history[0]
	if len(h.data)+messageWeight*len(h.messages) >= historyBytes {
		r.history[0], r.history[1] = history{r.now, r.history[1].data[:0], r.history[1].messages[:0]}, *h
	}
	h.last, h.data = r.now, append(h.data, b.data...)
	h.messages = append(h.messages, sentMessage{b.to, len(h.data)})
}

// tend frees the history of a host that has become idle. As an errand, it also gives the backlog a turn.
func (r *replier) tend() {
	if r.now-r.history[0].last > historyLife {
		r.history = [2]history{}
	}
}

// resend repeats the latest replies to a caller, which ignores those that it has had.
func (r *replier) resend(c *caller) {
	for _, h := range []history{r.history[1], r.history[0]} {
		start := 0
		for _, m := range h.messages {
			if m.to == c {
				r.count(c, m.end-start, r.Conn.Publish(c.inbox+"."+string(sharedMark), h.data[start:m.end]))
			}
			start = m.end
		}
	}
}
