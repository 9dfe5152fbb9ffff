// Package feed passes the messages of one subscription on to many viewers.
package feed

import (
	"sync"
	"sync/atomic"

	"github.com/patchbay-go/patchbay/plugins/gateway/internal/budget"
)

const (
	// maxBacklog is how many bytes can wait for one viewer.
	maxBacklog = 1 << 20
	// frameCost is what a frame weighs beside its data.
	frameCost = 128
)

// Frame is one message, which all of its viewers share.
type Frame struct {
	Data []byte
	At   Position // zero unless it is stored

	viewers atomic.Int32 // that have yet to take it
}

func (f *Frame) weight() int { return len(f.Data) + frameCost }

// Hub gives each frame to the viewers with its key. It never waits for one.
type Hub struct {
	budget *budget.Budget

	mu       sync.Mutex
	byKey    map[string]map[*Viewer]struct{}
	position atomic.Pointer[Position]
}

// NewHub returns a hub that counts its waiting frames against b.
func NewHub(b *budget.Budget) *Hub {
	h := &Hub{budget: b, byKey: map[string]map[*Viewer]struct{}{}}
	h.position.Store(&Position{})
	return h
}

// Position returns how far the hub has come. Every frame up to there is with its viewers.
func (h *Hub) Position() Position { return *h.position.Load() }

// Publish queues a frame for the viewers with a key. One that is too far behind is dropped.
func (h *Hub) Publish(key string, f *Frame) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if viewers := h.byKey[key]; len(viewers) > 0 {
		fits := h.budget.Force(f.weight())
		f.viewers.Store(int32(len(viewers))) //nolint:gosec // each has a connection
		for v := range viewers {
			v.offer(f, fits)
		}
	}
	if f.At != (Position{}) {
		h.position.Store(new(f.At))
	}
}

// restart drops every viewer, since what follows does not continue what they have seen.
func (h *Hub) restart(at Position) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, viewers := range h.byKey {
		for v := range viewers {
			v.mu.Lock()
			v.drop()
			v.mu.Unlock()
		}
	}
	h.position.Store(&at)
}

func (h *Hub) release(frames ...*Frame) {
	for _, f := range frames {
		if f.viewers.Add(-1) == 0 {
			h.budget.Release(f.weight())
		}
	}
}

// Viewer is one client's place in a hub.
type Viewer struct {
	// Ready has a value when there is something for Send.
	Ready chan struct{}
	// Joined is the hub's position when it joined. It gets the frames after that.
	Joined Position

	hub *Hub
	key string

	mu      sync.Mutex
	queue   []*Frame
	backlog int
	dropped bool
}

// Join adds a viewer, which has to Leave.
func (h *Hub) Join(key string) *Viewer {
	h.mu.Lock()
	defer h.mu.Unlock()
	v := &Viewer{Ready: make(chan struct{}, 1), Joined: h.Position(), hub: h, key: key}
	if h.byKey[key] == nil {
		h.byKey[key] = map[*Viewer]struct{}{}
	}
	h.byKey[key][v] = struct{}{}
	return v
}

// Leave removes the viewer.
func (v *Viewer) Leave() {
	h := v.hub
	h.mu.Lock()
	if delete(h.byKey[v.key], v); len(h.byKey[v.key]) == 0 {
		delete(h.byKey, v.key)
	}
	h.mu.Unlock()
	v.mu.Lock()
	defer v.mu.Unlock()
	v.drop()
}

func (v *Viewer) offer(f *Frame, fits bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	// A viewer with nothing waiting is not to blame for a lack of room.
	if v.dropped || len(v.queue) > 0 && (!fits || v.backlog+f.weight() > maxBacklog) {
		v.hub.release(f)
		v.drop()
		return
	}
	v.queue, v.backlog = append(v.queue, f), v.backlog+f.weight()
	v.wake()
}

func (v *Viewer) drop() {
	v.hub.release(v.queue...)
	v.queue, v.dropped = nil, true
	v.wake()
}

func (v *Viewer) wake() {
	select {
	case v.Ready <- struct{}{}:
	default:
	}
}

// Send passes the waiting frames to write. It returns false if the viewer has been dropped, and so misses some.
func (v *Viewer) Send(write func([]*Frame)) bool {
	v.mu.Lock()
	frames, dropped := v.queue, v.dropped
	v.queue, v.backlog = nil, 0
	v.mu.Unlock()
	if len(frames) > 0 {
		defer v.hub.release(frames...)
		write(frames)
	}
	return !dropped
}
