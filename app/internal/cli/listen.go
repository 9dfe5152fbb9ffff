package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/patchbay-go/patchbay/core"
)

const defaultBacklog = 128 << 20

var (
	errCounted      = errors.New("--count is reached")
	errDisconnected = errors.New("the connection to NATS was lost, so events may be missing from here on")
	errOutrun       = errors.New("events arrive faster than they can be read, so some are missing from here on")
)

type event struct {
	Time    time.Time `json:"time"`
	Topic   string    `json:"topic"`
	Message any       `json:"message"`
}

func (c *cli) listenCommand() *cobra.Command {
	var count uint
	cmd := c.command("listen PATTERN", "Print the events that fit a pattern, taking none from any service", "",
		func(ctx context.Context, con *console) error { return con.listen(ctx, count) })
	cmd.Flags().UintVar(&count, "count", 0, "stop after this many events")
	return cmd
}

// listen prints events with no gap: what would leave one ends the command.
func (c *console) listen(interrupted context.Context, count uint) error {
	// Once ctx ends no event is taken. Once printing ends, those that are held are given up too.
	printing, abandon := context.WithCancelCause(c.Forced)
	defer abandon(nil)
	ctx, end := context.WithCancelCause(interrupted)
	defer end(nil)
	held := &backlog{limit: cmp.Or(c.MaxBacklog, defaultBacklog), more: make(chan struct{}, 1)}
	var lost chan nats.Status
	host, err := c.Client(ctx, func(host *core.Host) error {
		nc, seen := host.Conn(), uint(0)
		lost = nc.StatusChanged(nats.RECONNECTING, nats.DISCONNECTED, nats.CLOSED)
		reconnects := nc.Stats().Reconnects
		var route *core.Route
		route, err := host.On(c.args[0], func(_ context.Context, req *core.Request) error {
			switch {
			case ctx.Err() != nil || printing.Err() != nil:
			case nc.Stats().Reconnects != reconnects:
				end(errDisconnected)
			case errors.Is(nc.LastError(), nats.ErrSlowConsumer) || route.Stats().Dropped > 0:
				end(errOutrun)
			case !held.add(c.format(event{time.Now(), req.Topic, asJSON(req.Body)})):
				abandon(fmt.Errorf("the output is more than %s behind", held.limit))
			default:
				if seen++; seen == count {
					end(errCounted)
				}
			}
			return nil
		}, core.Broadcast(), core.Limit(core.Limits{Concurrency: 1}))
		return err
	})
	if err != nil {
		return err
	}
	defer host.Conn().RemoveStatusListener(lost)
	fmt.Fprintf(c.Stderr, "listening for %s\n", c.args[0])
	printed := make(chan error, 1)
	go func() { printed <- held.print(ctx, c.Stdout) }()
	for {
		select {
		case <-lost:
			end(errDisconnected)
		case <-printing.Done():
			return fmt.Errorf("not every event was printed: %w", context.Cause(printing))
		case err := <-printed:
			if cause := context.Cause(ctx); errors.Is(cause, errDisconnected) || errors.Is(cause, errOutrun) {
				return errors.Join(err, cause)
			}
			return errors.Join(err, context.Cause(printing))
		}
	}
}

func (c *console) format(e event) []byte {
	var line bytes.Buffer
	var value any = e
	if !c.flags.JSON {
		fmt.Fprintf(&line, "%s  %s  ", e.Time.Format("15:04:05.000"), printable(e.Topic))
		value = e.Message
	}
	_ = writeJSON(&line, value, "") // asJSON has checked it
	return line.Bytes()
}

// backlog holds the lines that the output has not taken.
type backlog struct {
	limit core.Size
	more  chan struct{}

	mu      sync.Mutex
	waiting []byte
	writing int
}

// add reports whether there was room.
func (b *backlog) add(line []byte) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if core.Size(b.writing+len(b.waiting)+len(line)) > b.limit {
		return false
	}
	b.waiting = append(b.waiting, line...)
	select {
	case b.more <- struct{}{}:
	default:
	}
	return true
}

// take returns the next piece to write, which is small so that a slow reader keeps making room.
func (b *backlog) take() (piece []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.writing = min(len(b.waiting), 64<<10)
	piece, b.waiting = b.waiting[:b.writing], b.waiting[b.writing:]
	return piece
}

// print writes until ctx has ended and nothing is left.
func (b *backlog) print(ctx context.Context, w io.Writer) error {
	for {
		ended := ctx.Err() != nil
		if piece := b.take(); len(piece) > 0 {
			if _, err := w.Write(piece); err != nil {
				return err
			}
			continue
		}
		if ended {
			return nil
		}
		select {
		case <-b.more:
		case <-ctx.Done():
		}
	}
}
