package core

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/patchbay-go/patchbay/internal/link"
)

// undoTime bounds clean-up whose context has already ended.
const undoTime = 5 * time.Second

// Start serves the routes added so far. If it fails, it undoes what it had
// started, and the host is stopped.
func (h *Host) Start(ctx context.Context) error {
	h.lifecycle.Lock()
	defer h.lifecycle.Unlock()
	if err := h.seal(); err != nil {
		return err
	}
	err := h.start(ctx)
	if err != nil {
		undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTime)
		defer cancel()
		if undoErr := h.stop(undo); undoErr != nil {
			h.log.Warn("a failed start was not undone cleanly", "error", undoErr)
		}
	}
	return err
}

// seal ends the time in which plugins can change the host.
func (h *Host) seal() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sealed {
		return errors.New("a host starts only once")
	}
	if len(h.callLayers) > 0 {
		h.caller = chain(h.innermost, h.callLayers...)
	}
	h.started, h.sealed = time.Now().UTC(), true
	return nil
}

func (h *Host) start(ctx context.Context) error {
	h.every(min(max(h.cfg.Timeout/20, time.Millisecond), watchEvery), h.sweep)
	if err := h.connect(ctx); err != nil {
		return AsError(err)
	}
	h.state.Store(starting)
	for _, hook := range h.hooks {
		if err := hook.run(ctx, hook.Start); err != nil {
			return err
		}
		h.startedHooks = append(h.startedHooks, hook)
	}
	if err := h.serve(ctx); err != nil {
		return err
	}
	for _, hook := range h.hooks {
		if err := hook.run(ctx, hook.Open); err != nil {
			return err
		}
		h.openHooks = append(h.openHooks, hook)
	}
	h.ready.Store(true)
	return nil
}

func (h *Host) connect(ctx context.Context) (err error) {
	if h.link == nil {
		return ctx.Err()
	}
	h.background.Go(func() { h.calls.run(h.open, newSender(h).send) })
	h.background.Go(func() { h.replies.run(h.open, h.sendReplies()) })
	watcher := &connWatcher{host: h, lastErr: h.link.LastError(), trusted: map[string]time.Duration{}}
	// Callers bound what can arrive here, and a dropped reply would be a lost call.
	inbox := link.Want{Subject: h.inbox + ".*", Handler: h.onReply, Length: -1, Bytes: -1}
	if h.inboxSubs, err = h.link.Listen(ctx, inbox); err != nil {
		return fmt.Errorf("opening the inbox: %w", err)
	}
	h.maxPayload.Store(h.link.MaxPayload())
	h.every(watchEvery, watcher.look)
	return h.dir.Start(ctx)
}

func (h *Host) serve(ctx context.Context) error {
	h.change.Lock()
	defer h.change.Unlock()
	h.serving = true
	if err := h.activate(ctx, h.Routes()); err != nil {
		return err
	}
	h.state.Store(running)
	if h.link == nil {
		return nil
	}
	// A caller that may use only its topics and inbox works without these.
	for _, listen := range []func(context.Context) (link.Subs, error){h.dir.Present, h.listenForDiscovery} {
		subs, err := listen(ctx)
		h.discoverySubs = append(h.discoverySubs, subs...)
		if err != nil && !link.IsDenied(err) {
			return err
		}
		if err != nil && len(h.topics) > 0 {
			h.log.Warn("other hosts and tools cannot discover this service", "error", err)
		}
	}
	return nil
}
