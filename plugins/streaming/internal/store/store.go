// Package store finds and makes streams, and writes to them: messages, dead letters and state.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/singleflight"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
)

// resendAfter is the first wait for a stream's answer. Each further one is twice as long.
const resendAfter = time.Second

// Config describes the streams that a Store makes.
type Config struct {
	Subjects        []string // wildcards that get one stream each
	Replicas        int      // 0 for three, or as many as are allowed
	MaxBytes        int64
	MaxMessages     int64
	MaxAge          time.Duration
	DuplicateWindow time.Duration

	// Check may refuse a subject before its stream is looked up or made.
	Check func(ctx context.Context, subject string) error
	Log   *slog.Logger
}

// Store is one host's way into JetStream. It is safe for concurrent use.
type Store struct {
	Conn      *natsconn.Conn
	JS        jetstream.JetStream
	APIPrefix string // ends with a dot

	cfg     Config
	catalog catalog
	writer  writer
	trims   singleflight.Group
}

// Open returns a store, without asking JetStream anything yet.
func Open(conn *natsconn.Conn, apiPrefix string, cfg Config) (_ *Store, err error) {
	s := &Store{Conn: conn, APIPrefix: strings.TrimSuffix(apiPrefix, ".") + ".", cfg: cfg}
	if s.JS, err = jetstream.NewWithAPIPrefix(conn.Conn, s.APIPrefix); err != nil {
		return nil, err
	}
	return s, s.writer.start(s.JS)
}

// Close fails the writes that are under way.
func (s *Store) Close() { s.writer.stop() }

// Closed reports whether Close was called.
func (s *Store) Closed() bool { return s.writer.life.Err() != nil }

// Domain returns the JetStream domain that the store is in.
func (s *Store) Domain(ctx context.Context) (format.Domain, error) {
	if d := s.catalog.domain.Load(); d != nil {
		return *d, nil
	}
	var domain format.Domain
	subject := s.APIPrefix + "INFO"
	if err := s.Conn.Check(ctx, func() error { return s.Conn.Publish(subject, nil) }, subject); !natsconn.IsDenied(err) {
		account, err := s.JS.AccountInfo(ctx)
		if errors.Is(err, jetstream.ErrJetStreamNotEnabled) {
			err = nats.ErrNoResponders
		}
		if err != nil {
			return "", err
		}
		domain = format.Domain(account.Domain)
	}
	s.catalog.domain.Store(&domain)
	return domain, nil
}

// Ack says where a message is stored.
type Ack struct {
	Stream    string
	Sequence  uint64
	Duplicate bool
}

// Put writes msg to its subject's stream, and tries until ctx ends. The message's ID
// makes that safe for as long as the stream remembers it. Sent, if not nil, is called
// once the message has its place in the order.
func (s *Store) Put(ctx context.Context, msg *nats.Msg, sent func()) (Ack, error) {
	subject := msg.Subject
	t, err := s.StreamFor(ctx, subject)
	if err != nil || ctx.Err() != nil {
		return Ack{}, cmp.Or(err, ctx.Err())
	}
	w, wr := &s.writer, newWrite(t.addressed(msg))
	defer w.end(wr)
	wait, timer, lastError := resendAfter, time.NewTimer(resendAfter), s.Conn.LastError()
	defer timer.Stop()
	first, unanswered := time.Now(), 1 // a copy with no answer may have been stored
	if w.submit(t, wr); sent != nil {
		sent()
	}
	for {
		select {
		case a := <-wr.answer:
			switch unanswered--; {
			case errors.Is(a.err, errNoStream), storeSays(a.err, "store is closed"):
				s.catalog.forget(t)
				fault.Sleep(ctx, fault.RetryPause)
			case errors.Is(a.err, errBusy) || fault.Transient(a.err):
				fault.Sleep(ctx, fault.RetryPause)
			case !t.outOfBytes(a.err):
				return a.ack, storeError(a.err, t)
			default:
				if err := s.makeRoom(ctx, t, msg); err != nil {
					return Ack{}, err
				}
			}
		case <-timer.C:
			if denied := s.Conn.DeniedSince(&lastError); denied != nil && denied.Subject == wr.msg.Subject {
				return Ack{}, core.ErrForbidden.Withf("%w", denied)
			}
			if w.nc.IsReconnecting() {
				break
			}
			if wait *= 2; wait > 2*resendAfter {
				s.catalog.forget(t) // any other subscriber to the subject hides that its stream is gone
			}
		case <-w.life.Done():
			return Ack{}, fault.ErrStopped
		case <-ctx.Done():
		}
		// JetStream may be out of reach for a moment, so only its refusal is final.
		if found, err := s.StreamFor(ctx, subject); err == nil {
			t = found
		} else if _, final := errors.AsType[*jetstream.APIError](err); final && !fault.Transient(err) || errors.Is(err, core.ErrInvalid) {
			return Ack{}, err
		}
		if err := ctx.Err(); err != nil {
			return Ack{}, fmt.Errorf("no stream has confirmed the message on %q: %w", subject, err)
		}
		if unanswered <= 0 {
			first, unanswered = time.Now(), 0
		}
		// A copy that waits for a reconnection could arrive at any time.
		if w.nc.IsReconnecting() {
			timer.Reset(fault.RetryPause)
			continue
		}
		if unanswered == 0 || time.Since(first) < t.Config.Duplicates {
			unanswered++
			w.submit(t, wr)
		}
		timer.Reset(wait)
	}
}

// storeSays tells the failures of a stream's storage apart, which all have one code.
func storeSays(err error, words string) bool {
	return natsconn.HasJetStreamCode(err, fault.CodeStoreFailed) && strings.Contains(err.Error(), words)
}

func storeError(err error, t *Stream) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, nats.ErrMaxPayload):
		return core.ErrTooLarge.Withf("the message and its headers exceed the server's max_payload")
	case natsconn.HasJetStreamCode(err, jetstream.JSErrCodeStreamMessageExceedsMaximum):
		return core.ErrTooLarge.Withf("stream %s: %w", t.Config.Name, err)
	case storeSays(err, "maximum"), storeSays(err, "no space left"), natsconn.HasJetStreamCode(err, fault.CodeAccountFull, fault.CodeServerFull):
		return fault.ErrFull.Withf("%s: %w", t.Config.Name, err)
	case natsconn.HasJetStreamCode(err, fault.CodeStoreFailed):
		return core.ErrUnavailable.Withf("stream %s cannot store the message: %w", t.Config.Name, err)
	case errors.Is(err, nats.ErrConnectionClosed):
		return core.ErrUnavailable.Withf("%w", err)
	}
	return err
}
