// Package watch keeps a picture of the running system, from discovery and the tap.
// It asks the system only while someone looks at the picture.
package watch

import (
	"context"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

const (
	// interval is the time between surveys.
	interval = 2 * time.Second
	// linger is how long watching goes on after the last look.
	linger = time.Minute
)

// System is the result of one survey. It is not changed afterwards.
type System struct {
	// Survey differs from that of every other System, also after a restart.
	Survey int64 `json:"survey"`
	// Failure says why the survey failed. The rest is then as it was last seen.
	Failure    string    `json:"failure,omitempty"`
	Warnings   []string  `json:"warnings"`
	Services   []Service `json:"services"`
	Routes     []Route   `json:"routes"`
	Edges      []Edge    `json:"edges"`
	TopicEdges []Edge    `json:"topicEdges"`
}

// Watcher is shared by all browser tabs, so they cost the system no more than one does.
type Watcher struct {
	routes  *directory
	traffic *traffic
	wake    chan struct{}

	mu       sync.Mutex
	lookedAt time.Time
	latest   *System       // nil while it rests
	surveyed chan struct{} // closed when latest is set
}

// New returns a Watcher that does nothing until Run.
func New(host *core.Host) *Watcher {
	return &Watcher{routes: newDirectory(host), traffic: newTraffic(host), wake: make(chan struct{}, 1), surveyed: make(chan struct{})}
}

// Run returns when ctx has ended.
func (w *Watcher) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.wake:
			w.watch(ctx)
		}
	}
}

// System returns the latest survey. If the Watcher was resting, it waits for a new one.
func (w *Watcher) System(ctx context.Context) (*System, error) {
	w.mu.Lock()
	w.lookedAt = time.Now()
	surveyed := w.surveyed
	if w.latest == nil {
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
	w.mu.Unlock()
	select {
	case <-surveyed:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.latest, nil
}

func (w *Watcher) watch(ctx context.Context) {
	var tapping sync.WaitGroup
	defer tapping.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w.routes.restart()
	w.traffic.restart()
	tapping.Go(func() { w.traffic.follow(ctx) })

	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for w.publish(w.survey(ctx)) {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (w *Watcher) survey(ctx context.Context) *System {
	s := &System{}
	warnings, err := w.routes.ask(ctx)
	if err != nil {
		s.Failure = "The services cannot be asked: " + err.Error()
	}
	s.Services, s.Routes = w.routes.list()
	w.traffic.describe(s)
	s.Survey, s.Warnings = time.Now().UnixMicro(), append(s.Warnings, warnings...)
	return s
}

// publish reports whether anyone still looks.
func (w *Watcher) publish(s *System) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.latest == nil {
		close(w.surveyed)
	} else if time.Since(w.lookedAt) > linger {
		select {
		case <-w.wake: // left over from the wait for the first survey
		default:
		}
		w.latest, w.surveyed = nil, make(chan struct{})
		return false
	}
	w.latest = s
	return true
}
