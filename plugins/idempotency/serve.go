package idempotency

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/internal/answer"
)

const maxKey = 255

func (k *Keys) serve(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		a, kept := core.Attached[*action](req)
		key := req.Header.Get(HeaderKey)
		switch {
		case !kept || key == "":
			return next(ctx, req)
		case len(key) > maxKey:
			return nil, core.ErrInvalid.Withf("the idempotency key has %d bytes, and the limit is %d", len(key), maxKey)
		}
		issuer, subject := callerOf(ctx)
		r := &run{Keys: k, action: a, key: hash(a.scope, issuer, subject, key), id: rand.Text(), message: hash(req.Topic, canonical(req.Body))}
		first, err := r.begin(ctx)
		if err != nil {
			return nil, err
		}
		if first == nil {
			return r.handle(ctx, req, next)
		}
		req.SetReplyHeader(HeaderReplayed, "true")
		body := (&answer.Result{Body: first.body, Header: first.Header}).Give(req)
		if first.State == failed {
			return nil, driver.DecodeError(body)
		}
		return body, nil
	}
}

// callerOf returns whom a key belongs to. A verified subject outlasts a change of token.
func callerOf(ctx context.Context) (issuer, subject string) {
	if claims, _ := auth.ClaimsFrom(ctx); claims.Subject != "" {
		return "issuer " + claims.Issuer, claims.Subject
	}
	return "token", core.Meta(ctx, core.MetaAuthorization)
}

func hash(parts ...string) string {
	sum := sha256.New()
	for _, part := range parts {
		sum.Write(binary.AppendUvarint(nil, uint64(len(part))))
		sum.Write([]byte(part))
	}
	return base64.RawURLEncoding.EncodeToString(sum.Sum(nil))
}

// canonical gives a message one text, whatever its spacing, its order of fields and the way that it came.
func canonical(body []byte) string {
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(body))
	if decoder.UseNumber(); decoder.Decode(&fields) != nil || decoder.More() {
		return string(body)
	}
	delete(fields, "topic")
	text, _ := json.Marshal(fields) // it has just been decoded
	return string(text)
}

// begin takes the key, or waits for the call that has it and returns that one's record.
func (r *run) begin(ctx context.Context) (first *record, err error) {
	var lapse leaseClock
	for wait := time.Millisecond; ; wait = min(2*wait, retryPause) {
		if err = r.write(ctx, record{State: running}); err == nil {
			return nil, nil
		}
		for errors.Is(err, errConflict) {
			var settled bool
			if first, settled, err = r.inspect(ctx, &lapse); settled {
				return first, err
			}
			if wait = min(2*wait, retryPause); err != nil && !pause(ctx, wait) {
				return nil, ctx.Err()
			}
		}
		if err != nil && (!passes(err) || !pause(ctx, wait)) {
			r.finishLater(record{State: free}) // a write with no answer may yet arrive
			return nil, core.ErrUnavailable.Withf("the idempotency key cannot be stored: %w", err)
		}
	}
}

// inspect reads the record of a key that is taken. Unless that settles the call, the error
// is errConflict while another call runs, and nil once this one may take the key.
func (r *run) inspect(ctx context.Context, clock *leaseClock) (first *record, settled bool, err error) {
	other, err := r.store.get(ctx, r.key)
	if err != nil {
		return nil, false, err
	}
	if other.State == running {
		if lapsed, err := clock.lapsed(ctx, &r.store, other); err != nil {
			return nil, false, err
		} else if lapsed {
			other.State = interrupted
		}
	}
	switch {
	case other.State == free:
	case other.Message != r.message:
		return nil, true, ErrMismatch
	case other.State == running:
		return nil, false, errConflict
	case other.State == done || other.State == failed:
		return &other, true, nil
	case !r.Rerun:
		return nil, true, ErrInterrupted
	}
	r.revision = other.revision
	return nil, false, nil
}

// leaseClock follows the server's clock during one wait.
type leaseClock struct{ server, local time.Time }

func (c *leaseClock) lapsed(ctx context.Context, s *store, r record) (_ bool, err error) {
	if c.server.IsZero() {
		if c.server, err = s.now(ctx); err != nil {
			return false, err
		}
		c.local = time.Now()
	}
	return c.server.Sub(r.written)+time.Since(c.local) > r.Lease, nil
}

// handle runs the call that has the key, and stores how it ended.
func (r *run) handle(ctx context.Context, req *core.Request, next core.Handler) (any, error) {
	// A caller that gives up is about to retry. Cancelling would leave that retry a half-done call.
	deadline := req.Deadline().Add(r.cfg.Timeout)
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	defer context.AfterFunc(r.life, cancel)()

	outcome := record{State: interrupted} // stays if the handler panics
	stopRenewing := r.renew()
	defer func() {
		stopRenewing()
		r.finish(outcome)
	}()
	result, err := answer.Record(ctx, req, next)
	// A socket or a nested act can notice the deadline before the context does.
	cutShort := ctx.Err() != nil || time.Until(deadline) <= 0
	switch {
	case result.Chunked, err != nil && (cutShort || errors.Is(err, answer.ErrUnencodable)):
	case err == nil:
		outcome = record{State: done, Header: result.Header, body: result.Body}
	default:
		outcome = outcomeOf(err, result)
	}
	return core.Raw(result.Body), err
}

// maxError bounds a stored error.
const maxError = 64 << 10

// outcomeOf keeps an application's refusal, which is its answer. After any other error a retry runs the handler again.
func outcomeOf(err error, result answer.Result) record {
	failure := driver.Failure(err, core.Hop{})
	failure.Hops = failure.Hops[:len(failure.Hops)-1] // the replica that repeats it adds its own
	body := driver.EncodeError(failure, maxError)
	// As a repeated error, one that is about the caller or is built in would read as a nested call's.
	switch code := driver.Failure(driver.DecodeError(body), core.Hop{}).Code; {
	case code == http.StatusRequestTimeout, code == http.StatusTooManyRequests, code >= driver.ErrCanceled.Code:
		return record{State: free}
	}
	return record{State: failed, Header: result.Header, body: body}
}
