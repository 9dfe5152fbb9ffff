package admin

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

// Call is a call whose handler is running. It holds nothing of the payload.
type Call struct {
	Pattern  string    `json:"pattern"`
	Kind     string    `json:"kind"`
	Started  time.Time `json:"started"`
	Deadline time.Time `json:"deadline"`
	// Traceparent is the call's W3C trace context, if it has one.
	Traceparent string `json:"traceparent,omitempty"`
}

// inFlight holds the running calls in the order of their starts.
type inFlight struct {
	mu    sync.Mutex
	calls list.List
}

func (f *inFlight) track(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		call := Call{req.Pattern, req.Kind.String(), time.Now(), req.Deadline(), req.Header.Get("traceparent")}
		f.mu.Lock()
		entry := f.calls.PushBack(call)
		f.mu.Unlock()
		defer func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.calls.Remove(entry)
		}()
		return next(ctx, req)
	}
}

func (f *inFlight) list() []Call {
	f.mu.Lock()
	defer f.mu.Unlock()
	calls := make([]Call, 0, f.calls.Len())
	for entry := f.calls.Front(); entry != nil; entry = entry.Next() {
		calls = append(calls, entry.Value.(Call))
	}
	return calls
}
