package core

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/patchbay-go/patchbay/core/driver"
)

// limitedLog logs what traffic can cause, at a rate that traffic cannot raise.
type limitedLog struct {
	*slog.Logger
	limit    *rate.Limiter
	unlogged atomic.Int64
}

func (l *limitedLog) warn(msg string, args ...any) { l.limited(slog.LevelWarn, msg, args...) }

func (l *limitedLog) limited(level slog.Level, msg string, args ...any) {
	if !l.limit.Allow() {
		l.unlogged.Add(1)
		return
	}
	if n := l.unlogged.Swap(0); n > 0 {
		args = append(args, "not_logged_before", n)
	}
	l.Log(context.Background(), level, msg, args...)
}

// trace returns the ID of the call's trace, or "".
func (c *call) trace() string {
	_, rest, _ := strings.Cut(c.req.Header.Get(traceHeaders[0]), "-")
	id, _, _ := strings.Cut(rest, "-")
	return id[:min(len(id), 32)]
}

// logFailure logs what a caller cannot act on. An error that only passes through has been logged where it arose.
func (c *call) logFailure(returned error, sent *Error) {
	log := &c.req.Route.host.log
	switch code := AsError(returned).Code; {
	case (code == 401 || code == 403) && sent.Same(ErrDownstream):
		log.warn("a call that the handler made was denied", "pattern", c.req.Pattern, "trace", c.trace(), "error", returned)
	case sent.Same(driver.ErrHandler) && len(sent.Hops) == 1 && !c.req.Kind.Has(driver.OneWay): // whoever delivers those logs them
		log.limited(slog.LevelError, "handler failed", "pattern", c.req.Pattern, "trace", c.trace(), "error", returned)
	}
}

func (c *call) logEnd(err *Error, took time.Duration) {
	log, req := &c.req.Route.host.log, &c.req
	if err != nil && c.to.Responder == nil {
		log.warn("event failed", "topic", req.Topic, "pattern", req.Pattern, "trace", c.trace(), "error", err)
	}
	if log.Enabled(context.Background(), slog.LevelDebug) {
		outcome := "ok"
		if err != nil {
			outcome = err.Name
		}
		log.Debug("call served", "kind", req.Kind.String(), "pattern", req.Pattern, "took", took, "outcome", outcome, "trace", c.trace())
	}
}
