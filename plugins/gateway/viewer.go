package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/gateway/internal/feed"
)

const lastEventID = "Last-Event-ID"

var (
	errExpired = auth.ErrUnauthenticated.Withf("the token has expired")
	errBehind  = core.NewError(http.StatusTooManyRequests, "Behind", "the viewer has fallen too far behind, and has missed events")
)

// viewer is one client of a feed.
type viewer struct {
	events
	key     string
	subject string        // of its messages, which may hold wildcards
	at      feed.Position // up to which it has had its messages
	placed  bool          // it has a position
}

// serveFeed returns an error only if it has written nothing.
func (x *exchange) serveFeed() (err error) {
	defer x.viewers.Add(-1)
	if x.viewers.Add(1) > int64(x.cfg.MaxViewers) {
		x.warn(x.rt, "refused a viewer, since the gateway has max_viewers of them")
		return core.ErrOverloaded
	}
	v := viewer{events: events{exchange: x}, key: x.rt.key(x.boundValue)}
	if v.subject, err = x.topic(); err != nil {
		return err
	}
	if id := cmp.Or(x.r.Header.Get(lastEventID), x.query.Get("last_event_id")); id != "" && x.rt.Durable != "" {
		if v.at, v.placed = feed.ParsePosition(id); !v.placed {
			return core.ErrInvalid.Withf("%s is not the ID of one of this feed's events", lastEventID)
		}
	}
	ctx, cancel := context.WithCancel(x.r.Context())
	defer cancel()
	defer context.AfterFunc(x.feeds, cancel)()
	if x.rt.Timeout != 0 {
		defer time.AfterFunc(x.rt.Timeout, cancel).Stop()
	}
	if !x.expires.IsZero() {
		ctx, cancel = context.WithDeadline(ctx, x.expires)
		defer cancel()
	}

	defer x.limitWriting(0) // for what net/http writes at the end
	err = v.awaitSource(ctx)
	for err == nil {
		if err = v.watch(ctx); err == nil && x.rt.Durable == "" {
			x.warn(x.rt, "dropped a viewer that fell behind")
			err = errBehind
		}
	}
	switch {
	case ctx.Err() == context.DeadlineExceeded:
		err = errExpired
	case v.started && (ctx.Err() != nil || v.err != nil):
		return nil // a feed has no end, and EventSource connects again
	}
	return v.fail(err)
}

func (v *viewer) awaitSource(ctx context.Context) error {
	store := v.rt.source.store
	if store == nil {
		return ctx.Err()
	}
	select {
	case <-store.Ready():
	case <-ctx.Done():
	case <-time.After(statusTime):
		return core.ErrUnavailable.Withf("the feed's stream cannot be read")
	}
	return ctx.Err()
}

// watch sends what the viewer has missed, and then what comes. It returns nil if the viewer falls behind.
func (v *viewer) watch(ctx context.Context) error {
	hub := v.rt.source.hub
	live := hub.Join(v.key)
	defer live.Leave()
	if !v.placed {
		v.at, v.placed = live.Joined, true
	}
	if v.mark(); v.r.Method == http.MethodHead {
		v.err = http.ErrBodyNotAllowed
	}
	for v.err == nil && (v.at.Epoch != live.Joined.Epoch || v.at.Sequence < live.Joined.Sequence) {
		err := v.replay(ctx, live.Joined)
		if errors.Is(err, feed.ErrReplaced) {
			select {
			case <-live.Ready:
				return nil
			case <-time.After(keepAlive):
			case <-ctx.Done():
			}
		}
		if err != nil {
			return core.ErrUnavailable.Withf("%w", err)
		}
	}
	quiet := time.NewTicker(keepAlive)
	defer quiet.Stop()
	for v.err == nil {
		idle := false
		select {
		case <-live.Ready:
		case <-quiet.C:
			idle = true
		case <-ctx.Done():
			return ctx.Err()
		}
		reached := hub.Position()
		if !live.Send(v.sendFrames) {
			return nil
		}
		if v.at.Sequence = max(v.at.Sequence, reached.Sequence); idle {
			v.mark()
		}
	}
	return v.err
}

// mark opens the response or keeps it alive. On a durable feed it also tells the client where to resume,
// so that one which has had no event yet misses none, and a quiet one does not search the stream from far back.
func (v *viewer) mark() {
	if v.rt.Durable == "" {
		v.send([]byte(comment))
	} else {
		v.send(append(v.at.Append([]byte("id: ")), "\n\n"...))
	}
}

func (v *viewer) replay(ctx context.Context, until feed.Position) error {
	batch, err := v.rt.source.store.Replay(ctx, v.subject, v.key, v.at, until)
	if err != nil {
		return err
	}
	if v.at.Epoch != until.Epoch {
		v.at = feed.Position{Epoch: until.Epoch}
	}
	if batch.Gap {
		v.send([]byte("event: gap\ndata: {}\n\n"))
	}
	v.holding = batch.Bytes
	v.sendFrames(batch.Frames)
	v.holding, v.at = 0, batch.End
	return nil
}

func (v *viewer) sendFrames(frames []*feed.Frame) {
	parts := make([][]byte, 0, 8)
	for _, f := range frames {
		// A client may come from a gateway that is ahead of this one.
		if v.rt.Durable == "" || f.At.Sequence > v.at.Sequence {
			parts, v.at = append(parts, f.Data), f.At
		}
	}
	v.send(parts...)
}
