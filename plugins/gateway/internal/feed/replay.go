package feed

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// maxReplays bounds the batches that are read at once, and maxBatch the bytes of each.
	maxReplays = 16
	maxBatch   = 256 << 10
	// singleReads is how many messages are asked for one by one. Most viewers that
	// reconnect have missed few, and a consumer costs the server far more than that.
	singleReads = 8
)

// ErrReplaced means that the stream is no longer the one of the hub's position. The hub is about to drop its viewers.
var ErrReplaced = errors.New("the stream has been replaced")

// Batch is a part of what a viewer has missed. Viewers share it, so it must not be changed.
type Batch struct {
	Frames []*Frame
	Bytes  int
	// Gap says that the stream no longer has all that came before the frames.
	Gap bool
	// End is where the next batch starts.
	End Position
}

// Replay returns the next frames with a key that lie after one position, up to another.
// The subject is the store's or a narrower one.
func (s *Store) Replay(ctx context.Context, subject, key string, after, until Position) (Batch, error) {
	r := replay{Store: s, subject: subject, key: key, until: until, Batch: Batch{End: after}}
	if after.Epoch != until.Epoch {
		r.End, r.Gap = Position{Epoch: until.Epoch}, after.Epoch != 0
	}
	if r.End.Sequence >= until.Sequence {
		return r.Batch, nil
	}
	for {
		// After a restart, many viewers come back at once from the same position.
		result, err, _ := s.shared.Do(fmt.Sprint(key, after, until), func() (any, error) {
			err := r.run(ctx)
			return r.Batch, err
		})
		if batch, _ := result.(Batch); !errors.Is(err, errLeft) || ctx.Err() != nil {
			return batch, err
		}
	}
}

// errLeft tells the viewers that share a replay that the one who ran it has gone.
var errLeft = errors.New("the viewer has left")

// replay is one batch in the making.
type replay struct {
	*Store
	Batch
	subject, key string
	until        Position
}

func (r *replay) run(ctx context.Context) error {
	select {
	case r.replays <- struct{}{}:
		defer func() { <-r.replays }()
	case <-ctx.Done():
		return errLeft
	}
	limited, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	start := r.End
	switch err := r.gather(limited); {
	case r.End != start:
		return nil // whatever went wrong, the next batch goes on from there
	case ctx.Err() != nil:
		return errLeft
	default:
		return err
	}
}

func (r *replay) gather(ctx context.Context) error {
	stream, err := r.js.Stream(ctx, *r.stream.Load())
	if err != nil {
		return err
	} else if epochOf(stream.CachedInfo()) != r.until.Epoch {
		return ErrReplaced
	}
	r.Gap = r.Gap || stream.CachedInfo().State.FirstSeq > r.End.Sequence+1
	for range singleReads {
		msg, err := stream.GetMsg(ctx, r.End.Sequence+1, jetstream.WithGetMsgSubject(r.subject))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			r.End = r.until
			return nil
		} else if err != nil {
			return err
		}
		if key, f := r.frame(msg.Subject, msg.Data, Position{r.until.Epoch, msg.Sequence}); !r.take(key, f, false) {
			return nil
		}
	}
	return r.read(ctx, stream, r.subject, r.End, r.take)
}

func (r *replay) take(key string, f *Frame, last bool) (more bool) {
	if key == r.key && f.At.Sequence <= r.until.Sequence {
		r.Frames, r.Bytes = append(r.Frames, f), r.Bytes+f.weight()
	}
	if r.End = f.At; last || f.At.Sequence >= r.until.Sequence {
		r.End = r.until
	}
	return r.End != r.until && r.Bytes < maxBatch
}
