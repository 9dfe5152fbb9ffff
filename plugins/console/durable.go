package console

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/console/internal/watch"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

// listed is how many timers or dead letters the page gets.
const listed = 50

type timer struct {
	Subject string    `json:"subject"`
	ID      string    `json:"id"`
	Due     time.Time `json:"due"`
}

type job struct {
	Service     string    `json:"service"`
	Name        string    `json:"name"`
	Next        time.Time `json:"next,omitzero"`
	Lag         uint64    `json:"lag"`
	DeadLetters uint64    `json:"deadLetters"`
}

type durables struct {
	Subscriptions []streaming.Status `json:"subscriptions"`
	Jobs          []*job             `json:"jobs"`
	Timers        []timer            `json:"timers"`
	MoreTimers    bool               `json:"moreTimers"`
}

func (c *Console) streams() (*streaming.Streams, error) {
	if s, ok := streaming.From(c.host); ok {
		return s, nil
	}
	return nil, core.ErrUnavailable.Withf("enable the plugin streaming beside the console")
}

func (c *Console) getDurable(r *http.Request) (any, error) {
	s, err := c.streams()
	if err != nil {
		return nil, err
	}
	all, err := s.Subscriptions(r.Context())
	if err != nil {
		return nil, err
	}
	d, jobs := durables{Subscriptions: []streaming.Status{}, Jobs: []*job{}, Timers: []timer{}}, map[string]*job{}
	for _, sub := range all {
		if rest, ok := strings.CutPrefix(sub.Subject, watch.JobPrefix); ok && strings.Count(rest, ".") == 1 {
			service, name, _ := strings.Cut(rest, ".")
			jobs[sub.Subject] = &job{Service: service, Name: name, Lag: sub.Lag, DeadLetters: sub.DeadLetters}
		} else {
			d.Subscriptions = append(d.Subscriptions, sub)
		}
	}
	for t, err := range s.Timers(r.Context(), "") {
		if err != nil {
			return nil, err
		}
		if d.MoreTimers = len(d.Timers) == listed; d.MoreTimers {
			break
		}
		if jobs[t.Subject] == nil {
			d.Timers = append(d.Timers, timer{t.Subject, t.ID, t.Due})
		}
	}
	slices.SortFunc(d.Timers, func(a, b timer) int { return cmp.Or(a.Due.Compare(b.Due), cmp.Compare(a.ID, b.ID)) })
	for _, subject := range slices.Sorted(maps.Keys(jobs)) {
		d.Jobs = append(d.Jobs, jobs[subject])
	}
	if len(jobs) == 0 {
		return d, nil
	}
	for t, err := range s.Timers(r.Context(), watch.JobPrefix+"*.*") {
		if err != nil {
			return nil, err
		}
		if j := jobs[t.Subject]; j != nil && (j.Next.IsZero() || t.Due.Before(j.Next)) {
			j.Next = t.Due
		}
	}
	return d, nil
}

// letter is a dead letter without its headers, which can hold a token.
type letter struct {
	ID       uint64          `json:"id"`
	Subject  string          `json:"subject"`
	Group    string          `json:"group"`
	Cause    streaming.Cause `json:"cause"`
	Reason   string          `json:"reason"`
	Attempts int             `json:"attempts"`
	Stored   time.Time       `json:"stored"`
	Failed   time.Time       `json:"failed"`
	Body     string          `json:"body"`
}

func (c *Console) getLetters(r *http.Request) (any, error) {
	s, err := c.streams()
	if err != nil {
		return nil, err
	}
	letters, more := []letter{}, false
	for l, err := range s.DeadLetters(r.Context(), streaming.Filter{Subject: r.FormValue("subject"), Group: r.FormValue("group")}) {
		if err != nil {
			return nil, err
		}
		if more = len(letters) == listed; more {
			break
		}
		letters = append(letters, letter{l.ID, l.Subject, l.Group, l.Cause, l.Reason, l.Attempts, l.Time, l.Failed, readable(l.Data)})
	}
	return map[string]any{"letters": letters, "more": more}, nil
}

type replayRequest struct {
	IDs []uint64 `json:"ids"`
}

func (c *Console) replay(ctx context.Context, in replayRequest) (any, error) {
	if len(in.IDs) == 0 { // an empty filter would replay every letter of the account
		return nil, core.ErrInvalid.Withf("name the dead letters to replay")
	}
	s, err := c.streams()
	if err != nil {
		return nil, err
	}
	n, err := s.Replay(ctx, streaming.Filter{IDs: in.IDs})
	return map[string]int{"replayed": n}, err
}
