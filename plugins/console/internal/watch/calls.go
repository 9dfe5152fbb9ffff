package watch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/tap"
)

const (
	listedCalls = 100
	maxSpans    = 500
)

// Call is a call that has ended.
type Call struct {
	Trace   string        `json:"trace"`
	Start   time.Time     `json:"start"`
	Took    time.Duration `json:"took"`
	Kind    string        `json:"kind"`
	Caller  string        `json:"caller"`
	Service string        `json:"service"`
	Pattern string        `json:"pattern"`
	Error   string        `json:"error,omitempty"`
}

func callOf(c tap.Call) Call {
	call := Call{Trace: c.Trace, Start: c.Start, Took: c.Took, Kind: c.Kind, Service: c.Service, Pattern: c.Route}
	if c.Kind == durable {
		call.Pattern = "topic:" + c.Topic // the rest names a JetStream consumer
	}
	if call.Caller, _ = (flow{caller: c.Caller, kind: c.Kind, publish: c.Publish}).ends(); c.Publish {
		call.Kind = "publish"
	}
	if c.Error != nil {
		call.Error = fmt.Sprint(c.Error.Code, " ", c.Error.Name)
	}
	return call
}

// Filter chooses calls.
type Filter struct {
	// Words must each be in the call's pattern, caller, service or error, in any letter case.
	Words  string
	Errors bool
	Slower time.Duration
}

// Calls returns the latest calls that fit, the newest first, and whether the hosts are leaving some out.
func (w *Watcher) Calls(f Filter) (calls []Call, sampled bool) {
	t, words := w.traffic, strings.Fields(strings.ToLower(f.Words))
	t.mu.Lock()
	defer t.mu.Unlock()
	calls = []Call{}
	for _, c := range slices.Backward(t.calls) {
		if c.Took < f.Slower || f.Errors && c.Error == nil {
			continue
		}
		call := callOf(c)
		text := strings.ToLower(strings.Join([]string{call.Pattern, call.Caller, call.Service, call.Error}, " "))
		if slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) }) {
			continue
		}
		if calls = append(calls, call); len(calls) == listedCalls {
			break
		}
	}
	slices.SortStableFunc(calls, func(a, b Call) int { return b.Start.Compare(a.Start) })
	return calls, slices.ContainsFunc(t.periods, func(p *period) bool { return p.skipped > 0 })
}

// Span is a call's place in a waterfall.
type Span struct {
	Call
	Depth int `json:"depth"`
	// Offset is from the start of the first call.
	Offset time.Duration `json:"offset"`
}

// Trace returns the calls of one trace, each followed by those that it made.
func (w *Watcher) Trace(id string) []Span {
	t := w.traffic
	t.mu.Lock()
	var calls []tap.Call
	known := map[string]bool{}
	for _, c := range t.calls {
		if c.Trace == id && len(calls) < maxSpans && !known[c.ID] {
			calls, known[c.ID] = append(calls, c), true
		}
	}
	t.mu.Unlock()
	slices.SortStableFunc(calls, func(a, b tap.Call) int { return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(b.Took, a.Took)) })
	var roots []tap.Call
	made := map[string][]tap.Call{}
	for _, c := range calls {
		if known[c.Parent] {
			made[c.Parent] = append(made[c.Parent], c)
		} else {
			roots = append(roots, c)
		}
	}
	spans := []Span{}
	var descend func([]tap.Call, int)
	descend = func(level []tap.Call, depth int) {
		for _, c := range level {
			spans = append(spans, Span{callOf(c), depth, c.Start.Sub(calls[0].Start)})
			descend(made[c.ID], depth+1)
		}
	}
	descend(roots, 0)
	return spans
}
