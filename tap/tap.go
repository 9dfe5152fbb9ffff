// Package tap shows the calls of a running system, from any one connection.
//
// Every host answers a tap without being set up for it. Hosts count all calls
// and describe a sample, and they stop within seconds of the client's end.
package tap

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/clock"
	protocol "github.com/patchbay-go/patchbay/internal/tap"
	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/tap/traffic"
)

// What a tap shows. Package traffic describes their fields.
type (
	// Call is one call that has ended.
	Call = traffic.Call
	// Failure is how a call failed.
	Failure = traffic.Failure
	// Edge counts the calls from one service to one route.
	Edge = traffic.Edge
	// Histogram counts durations.
	Histogram = traffic.Histogram
)

const (
	updateEvery = 250 * time.Millisecond
	// answerTime is how long Open gives hosts to answer, since nothing says how many there are.
	answerTime = 200 * time.Millisecond
)

// ErrClosed is returned by Next after Close.
var ErrClosed = errors.New("the tap is closed")

// Filter says which calls to show. The zero value shows all. Edges depend on Pattern alone.
type Filter struct {
	// Pattern is a topic, which may have wildcards, and fields that the call's route
	// must have, as in "topic:orders.>,cmd:add". It is matched with messages too, but
	// only with their cmd unless the serving host allows bodies.
	Pattern string
	// Service must have made the call, or served it.
	Service string
	// Errors leaves out the calls that succeeded.
	Errors bool
	// Slower leaves out the calls that took less.
	Slower time.Duration
	// Bodies asks for payloads, results and error messages. Only hosts with core.Config.TapBodies give them.
	Bodies bool
}

// Update is what has happened since the last one.
type Update struct {
	// Calls are in the order of their start. Each appears once, within about a second of its end.
	Calls []Call `json:"calls,omitempty"`
	// Edges count every call, whether it is among Calls or not.
	Edges []Edge `json:"edges,omitempty"`
	// Skipped is how many calls fit the filter, but were left out by sampling.
	Skipped int64 `json:"skipped,omitempty"`
	// Lost is not 0 if reports went missing, so that the figures are too low.
	Lost int64 `json:"lost,omitempty"`
}

// Host is a host that has answered the tap.
type Host struct {
	ID      string `json:"id"`
	Service string `json:"service"`
	// Bodies says that it gives bodies to a tap that asks.
	Bodies bool `json:"bodies,omitempty"`
	// Busy says that it serves as many taps as it will, and has refused this one.
	Busy bool `json:"busy,omitempty"`
}

// Session is an open tap.
type Session struct {
	conn       *natsconn.Conn
	request    protocol.Request
	ask, inbox string
	subs       natsconn.Subs
	ticker     *time.Ticker
	life       context.Context
	end        context.CancelFunc
	renewing   sync.WaitGroup
	closing    sync.Once

	mu         sync.Mutex
	gathered   gatherer
	heard      map[Host]time.Duration
	reconnects uint64
}

// Open starts to tap every host that the connection of h reaches, h included.
// The context bounds only the opening. The session must be closed.
func Open(ctx context.Context, h *core.Host, f Filter) (*Session, error) {
	request := protocol.Request{
		Session: rand.Text(), Pattern: cmp.Or(f.Pattern, "topic:>"), Service: f.Service, Errors: f.Errors, Slower: f.Slower, Bodies: f.Bodies,
	}
	p, err := request.Check()
	if err != nil {
		return nil, core.ErrInvalid.Withf("%w", err)
	}
	conn := h.Driver().Conn()
	if conn == nil {
		return nil, core.ErrInvalid.Withf("a tap needs a host with a connection")
	}
	s := &Session{
		conn: conn, request: request, ask: protocol.AskSubject(p.Topic), inbox: conn.NewInbox(),
		gathered: newGatherer(f), heard: map[Host]time.Duration{}, reconnects: conn.Stats().Reconnects,
	}
	s.subs, err = conn.Listen(ctx, natsconn.Want{Subject: protocol.ReportSubject(p.Topic), Handler: s.onReport}, natsconn.Want{Subject: s.inbox, Handler: s.onAnswer})
	if err == nil {
		conn.Settle(ctx)
		err = conn.Check(ctx, s.send, s.ask)
	}
	if err != nil {
		s.subs.Close()
		return nil, core.AsError(fmt.Errorf("opening the tap: %w", err))
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.ticker = time.NewTicker(updateEvery)
	s.renewing.Go(func() { clock.Every(s.life, protocol.Renewal, s.renew) })
	select {
	case <-time.After(answerTime):
	case <-ctx.Done():
	}
	return s, nil
}

func (s *Session) send() error {
	data, _ := json.Marshal(s.request) // only text and numbers
	return s.conn.PublishRequest(s.ask, s.inbox, data)
}

func (s *Session) renew() {
	if s.conn.IsConnected() {
		_ = s.send() // there is another try in a second
	}
}

func (s *Session) onAnswer(msg *nats.Msg) {
	var answer protocol.Answer
	if json.Unmarshal(msg.Data, &answer) != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for h, at := range s.heard {
		if h.ID == answer.ID || clock.Now() > at+protocol.Lease {
			delete(s.heard, h)
		}
	}
	s.heard[Host(answer)] = clock.Now()
}

func (s *Session) onReport(msg *nats.Msg) {
	var report protocol.Report
	if json.Unmarshal(msg.Data, &report) != nil || report.Session != s.request.Session {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gathered.add(&report, clock.Now())
}

// Hosts lists the hosts that have answered in the last few seconds, by service.
func (s *Session) Hosts() (hosts []Host) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for h, at := range s.heard {
		if clock.Now() <= at+protocol.Lease {
			hosts = append(hosts, h)
		}
	}
	slices.SortFunc(hosts, func(a, b Host) int { return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.ID, b.ID)) })
	return hosts
}

// Next waits for an update. There are four a second, even if nothing has happened.
// A reader that falls behind gets fewer calls, and the same figures.
func (s *Session) Next(ctx context.Context) (Update, error) {
	select {
	case <-s.ticker.C:
	case <-s.life.Done():
		return Update{}, ErrClosed
	case <-ctx.Done():
		return Update{}, ctx.Err()
	}
	if s.conn.IsClosed() {
		return Update{}, core.ErrUnavailable.Withf("%w", nats.ErrConnectionClosed)
	}
	dropped, reconnects := s.subs.Dropped(), s.conn.Stats().Reconnects
	s.mu.Lock()
	defer s.mu.Unlock()
	update := s.gathered.take(clock.Now())
	update.Lost += int64(dropped) + int64(reconnects-s.reconnects)
	s.reconnects = reconnects
	return update, nil
}

// Close ends the tap. Closing it again does nothing.
func (s *Session) Close() {
	s.closing.Do(func() {
		s.end()
		s.ticker.Stop()
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = natsconn.Within(ctx, func() error { // otherwise the lease runs out
			s.renewing.Wait()
			s.subs.Close()
			s.request.End = true
			return s.send()
		})
	})
}
