package tap

import (
	"context"
	"encoding/json"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/wildcard"
)

const (
	// verdictsLast is how long a subject counts as allowed or denied.
	verdictsLast = 5 * time.Minute
	// maxVerdicts bounds their number, since a wildcard route has any number of topics.
	maxVerdicts = 1 << 15
)

// publisher asks the server once whether the host may publish to a subject. So a host with
// narrow permissions causes one violation for each subject, and not one for each report.
type publisher struct {
	conn *natsconn.Conn
	log  *slog.Logger

	mu       sync.Mutex
	allowed  map[string]bool // by subject
	forgetAt time.Duration

	anyDenied    atomic.Bool
	deniedTopics sync.Map
}

// isDenied reports whether the host is known not to be allowed to report on a topic.
func (p *publisher) isDenied(topic string) bool {
	if !p.anyDenied.Load() {
		return false
	}
	_, denied := p.deniedTopics.Load(topic)
	return denied
}

// learn gets a verdict on each of the subjects that lacks one. The caller holds mu.
func (p *publisher) learn(ctx context.Context, subjects ...string) {
	if now := clock.Now(); now >= p.forgetAt || len(p.allowed) > maxVerdicts {
		p.allowed, p.forgetAt = map[string]bool{}, now+verdictsLast
		p.anyDenied.Store(false)
		p.deniedTopics.Clear()
	}
	var unknown []string
	for _, subject := range subjects {
		// A subject beyond the server's limit would close the connection.
		if _, known := p.allowed[subject]; !known && wildcard.Publishable(subject) {
			unknown = append(unknown, subject)
		}
	}
	if len(unknown) > 1 && p.probe(ctx, unknown...) == nil {
		return
	}
	for _, subject := range unknown {
		if err := p.probe(ctx, subject); natsconn.IsDenied(err) {
			p.allowed[subject] = false
			p.log.Debug("a tap misses what this host may not report", "error", err)
		}
	}
}

// probe publishes empty messages, which clients ignore.
func (p *publisher) probe(ctx context.Context, subjects ...string) error {
	err := p.conn.Check(ctx, func() error {
		for _, subject := range subjects {
			if err := p.conn.Publish(subject, nil); err != nil {
				return err
			}
		}
		return nil
	}, subjects...)
	if err == nil {
		for _, subject := range subjects {
			p.allowed[subject] = true
		}
	}
	return err
}

func (p *publisher) answer(ctx context.Context, subject string, data []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.learn(ctx, subject); p.allowed[subject] {
		_ = p.conn.Publish(subject, data) // the client asks again
	}
}

// send publishes reports, each on the subject of its topic.
func (p *publisher) send(ctx context.Context, reports map[string]*Report) {
	var subjects []string
	for topic := range reports {
		subjects = append(subjects, ReportSubject(topic))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.learn(ctx, subjects...)
	for topic, r := range reports {
		if allowed, known := p.allowed[ReportSubject(topic)]; allowed {
			p.publish(ReportSubject(topic), *r)
		} else if known {
			p.deniedTopics.Store(topic, true)
			p.anyDenied.Store(true)
		}
	}
}

// publish splits a report until its parts are small enough not to hold up the calls behind them.
func (p *publisher) publish(subject string, r Report) {
	const smallEnough = 64 << 10
	data, _ := json.Marshal(r) // only text, numbers and times of this age
	limit, items := int(p.conn.MaxPayload()), len(r.Views)+len(r.Edges)
	switch {
	case len(data) > min(limit, smallEnough) && items > 1:
		views, edges := len(r.Views)/2, (len(r.Edges)+1)/2
		p.publish(subject, Report{Session: r.Session, Host: r.Host, Views: r.Views[:views], Edges: r.Edges[:edges]})
		r.Views, r.Edges = r.Views[views:], r.Edges[edges:]
		p.publish(subject, r)
	case len(data) > limit && items == 1:
		r.Views, r.Edges, r.Lost = nil, nil, r.Lost+1
		p.publish(subject, r)
	default:
		_ = p.conn.Publish(subject, data) // fails only with the connection
	}
}
