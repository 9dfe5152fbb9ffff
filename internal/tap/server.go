package tap

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/natsconn"
)

// reportEvery is how long calls gather before they are reported.
const reportEvery = 200 * time.Millisecond

// Config describes the host that a Server works for.
type Config struct {
	Self driver.Instance
	Host driver.Host
	// Bodies lets taps see payloads.
	Bodies bool
	Log    *slog.Logger
}

// Server answers taps. The zero value has none, and only Start gives it any.
type Server struct {
	Config
	sessions atomic.Pointer[[]*session]
	out      publisher
	subs     natsconn.Subs
	life     context.Context
	end      context.CancelFunc

	mu        sync.Mutex // orders changes of sessions
	untap     func()     // set while there are sessions
	reporting sync.WaitGroup
}

func (s *Server) active() []*session {
	if list := s.sessions.Load(); list != nil {
		return *list
	}
	return nil
}

// Start listens for requests. A host that may not, or has no subscription to spare, serves without a tap.
func (s *Server) Start(ctx context.Context, cfg Config) {
	s.Config, s.out.conn, s.out.log = cfg, cfg.Host.Conn(), cfg.Log
	s.life, s.end = context.WithCancel(context.Background())
	subs, err := s.out.conn.Listen(ctx, natsconn.Want{Subject: askPrefix + ">", Handler: s.onRequest, Length: 256, Bytes: 4 << 20})
	if s.subs = subs; err != nil {
		s.Log.Debug("this host cannot be tapped", "error", err)
	}
}

// Stop reports the last calls, and ends every session.
func (s *Server) Stop(ctx context.Context) {
	if s.end == nil {
		return
	}
	_ = natsconn.Within(ctx, func() error { // the transport reports a stalled connection
		s.subs.Close()
		s.mu.Lock()
		s.end()
		s.mu.Unlock()
		s.reporting.Wait()
		s.report(ctx, s.active())
		s.keep(func(*session) bool { return false })
		return nil
	})
}

func (s *Server) onRequest(msg *nats.Msg) {
	var r Request
	if json.Unmarshal(msg.Data, &r) != nil {
		return
	}
	p, err := r.Check()
	if err != nil || msg.Subject != AskSubject(p.Topic) {
		return
	}
	if r.End {
		s.keep(func(other *session) bool { return other.Session != r.Session })
		return
	}
	busy := !s.renew(r.Session, func() *session { return newSession(r, p, &s.Config) })
	if s.Host.CanAnswer(msg.Reply) {
		data, _ := json.Marshal(Answer{ID: s.Self.ID, Service: s.Self.Service, Bodies: s.Bodies, Busy: busy}) // only text
		s.out.answer(s.life, msg.Reply, data)
	}
}

// renew extends a session, which it opens if there is room.
func (s *Server) renew(name string, open func() *session) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	list, expires := s.active(), clock.Now()+Lease
	if i := slices.IndexFunc(list, func(other *session) bool { return other.Session == name }); i >= 0 {
		list[i].expires = expires
		return true
	}
	if len(list) >= MaxSessions || s.life.Err() != nil {
		return false
	}
	added := open()
	added.expires = expires
	s.sessions.Store(new(append(slices.Clip(list), added)))
	if s.Log.Debug("a tap has started", "topic", added.pattern.Topic, "bodies", added.bodies); s.untap == nil {
		tapped, stop := context.WithCancel(s.life)
		remove := s.Host.Tap(s.served)
		s.untap = func() { remove(); stop() }
		s.reporting.Go(func() { clock.Every(tapped, reportEvery, s.tick) })
	}
	return true
}

// keep ends the other sessions. With the last one, the tap leaves the path of calls.
func (s *Server) keep(wanted func(*session) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := slices.DeleteFunc(slices.Clone(s.active()), func(other *session) bool { return !wanted(other) })
	if s.sessions.Store(&list); len(list) == 0 && s.untap != nil {
		s.untap()
		s.untap = nil
		s.Log.Debug("the last tap has ended")
	}
}

func (s *Server) tick() {
	s.keep(func(other *session) bool { return clock.Now() < other.expires })
	ctx, cancel := context.WithTimeout(context.Background(), Lease)
	defer cancel()
	s.report(ctx, s.active())
}

func (s *Server) report(ctx context.Context, sessions []*session) {
	if len(sessions) == 0 || !s.out.conn.IsConnected() { // the buffer for a reconnect is for calls
		return
	}
	for _, session := range sessions {
		s.out.send(ctx, session.reports())
	}
}
