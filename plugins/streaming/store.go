package streaming

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/core"
)

// resendAfter is the first wait for a stream's answer. Each further one is twice as long.
const resendAfter = time.Second

// store writes msg to its subject's stream, and tries until ctx ends. The
// message's ID makes that safe for as long as the stream remembers it.
func (s *Streams) store(ctx context.Context, msg *nats.Msg, sent func()) (Ack, error) {
	t, err := s.streamFor(ctx, msg.Subject)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return Ack{}, err
	}
	w, wr := &s.writer, newWrite(msg)
	defer w.end(wr)
	wait, timer := resendAfter, time.NewTimer(resendAfter)
	defer timer.Stop()
	first, refused := time.Now(), true // refused: each copy so far is known not to be stored
	if w.submit(t, wr); sent != nil {
		sent()
	}
	for {
		select {
		case a := <-wr.answer:
			if errors.Is(a.err, errNoStream) {
				s.catalog.forget(t)
			} else if !errors.Is(a.err, errBusy) && !transient(a.err) {
				return a.ack, storeError(a.err, t)
			}
			pause(ctx, retryPause)
		case <-timer.C:
			if refused = false; w.nc.IsReconnecting() {
				break
			}
			if wait *= 2; wait > 2*resendAfter {
				s.catalog.forget(t) // any other subscriber to the subject hides that its stream is gone
			}
		case <-w.life.Done():
			return Ack{}, errStopped
		case <-ctx.Done():
		}
		// JetStream may be out of reach for a moment, so only its refusal is final.
		if found, err := s.streamFor(ctx, msg.Subject); err == nil {
			t = found
		} else if _, final := errors.AsType[*jetstream.APIError](err); final && !transient(err) || errors.Is(err, core.ErrInvalid) {
			return Ack{}, err
		}
		if err := ctx.Err(); err != nil {
			return Ack{}, fmt.Errorf("no stream has confirmed the message on %q: %w", msg.Subject, err)
		}
		if refused {
			first = time.Now()
		}
		// A copy that waits for a reconnection could arrive at any time.
		if time.Since(first) < t.config.Duplicates && !w.nc.IsReconnecting() {
			w.submit(t, wr)
		}
		timer.Reset(wait)
	}
}

func storeError(err error, t *stream) error {
	switch {
	case errors.Is(err, nats.ErrMaxPayload):
		return core.ErrTooLarge.Withf("the message and its headers exceed the server's max_payload")
	case hasCode(err, jetstream.JSErrCodeStreamMessageExceedsMaximum):
		return core.ErrTooLarge.Withf("stream %s: %w", t.config.Name, err)
	case hasCode(err, codeStoreFailed, codeAccountFull, codeServerFull):
		return ErrFull.Withf("%s: %w", t.config.Name, err)
	case errors.Is(err, nats.ErrConnectionClosed):
		return core.ErrUnavailable.Withf("%w", err)
	}
	return err
}
