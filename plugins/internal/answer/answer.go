// Package answer holds what the plugins that answer in a handler's place have in common.
package answer

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Result is what a handler answered, in a form that can be given again.
type Result struct {
	Body   []byte
	Header nats.Header
	// Chunked is set if the handler also sent other replies, which a Result lacks.
	Chunked bool
}

// ErrUnencodable is the failure of a call whose handler succeeded.
var ErrUnencodable = errors.New("the result cannot be encoded")

// Record runs the handler. The Result has its reply headers even if it failed.
func Record(ctx context.Context, req *core.Request, next core.Handler) (Result, error) {
	var chunked atomic.Bool
	before := maps.Clone(req.ReplyHeader()) // outer middleware sets these anew for each call
	value, err := next(driver.WithChunkCheck(ctx, func([]byte) error { chunked.Store(true); return nil }), req)
	result := Result{Header: maps.Clone(req.ReplyHeader()), Chunked: chunked.Load()}
	maps.DeleteFunc(result.Header, func(key string, values []string) bool { return slices.Equal(before[key], values) })
	if err != nil {
		return result, err
	}
	if raw, ok := value.(core.Raw); ok {
		result.Body = bytes.Clone(raw)
	} else if result.Body, err = codec.Marshal(value); err != nil {
		return result, core.ErrInternal.Withf("%s: %w", req.Pattern, ErrUnencodable)
	}
	return result, nil
}

// Give sets the result's headers on the reply to req, and returns its body.
func (r *Result) Give(req *core.Request) core.Raw {
	for key := range r.Header {
		req.SetReplyHeader(key, r.Header.Get(key))
	}
	return r.Body
}

// otherRoutes are the notes of routes whose calls are more than a message and its reply.
var otherRoutes = []string{"patchbay.stream", "patchbay.upload", "patchbay.durable.subject"}

// Claim returns the options that put a plugin in charge of a route's answers. The
// route gets state as an attached value.
func Claim(route core.RouteInfo, state any) ([]core.RouteOption, error) {
	if route.Listener || slices.ContainsFunc(otherRoutes, func(note string) bool { return route.Notes[note] != "" }) {
		return nil, errors.New("it is not an action with one message and one reply")
	}
	// The plugins' hooks are Blind, so that other routes stay as fast as they were. A
	// middleware of its own makes the host give this route's messages and results in full.
	return []core.RouteOption{core.Attach(state), core.Use(func(next core.Handler) core.Handler { return next })}, nil
}
