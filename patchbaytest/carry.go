package patchbaytest

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// window is how many bytes can be on their way in one direction. Like TCP's, it
	// makes a sender wait for a receiver that does not read.
	window = 4 << 20
	// maxPacket is how much is read at once.
	maxPacket = 64 << 10
)

type packet struct {
	data []byte // nil for the end of the stream
	due  time.Time
}

// carry connects near to an address, until both ends have closed or the link is cut.
func (l *Link) carry(near net.Conn, to string) {
	defer near.Close()
	l.mu.Lock()
	ctx := l.intact
	l.mu.Unlock()
	far, err := new(net.Dialer).DialContext(ctx, "tcp", to)
	if err != nil {
		return
	}
	defer far.Close()
	defer context.AfterFunc(ctx, func() { _, _ = near.Close(), far.Close() })()

	var pumps sync.WaitGroup
	for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
		packets, room := make(chan packet, 8192), semaphore.NewWeighted(window)
		pumps.Go(func() { l.read(ctx, ends[0], packets, room) })
		pumps.Go(func() { l.write(ctx, ends[1], packets, room) })
	}
	pumps.Wait()
}

func (l *Link) read(ctx context.Context, from net.Conn, packets chan<- packet, room *semaphore.Weighted) {
	defer close(packets)
	buffer := make([]byte, maxPacket)
	var sent time.Time // when the throttle has passed all that was read
	for l.await(ctx, sent) {
		size := maxPacket
		if _, rate := l.speed(); rate > 0 {
			size = min(maxPacket, rate/100+1)
		}
		n, err := from.Read(buffer[:size])
		if room.Acquire(ctx, int64(n)) != nil {
			return
		}
		delay, rate := l.speed()
		now := time.Now()
		if rate > 0 {
			// A sleep that overran is made up for, or the link would be slower than asked.
			sent = later(sent, now.Add(-10*time.Millisecond)).Add(time.Duration(n) * time.Second / time.Duration(rate))
		}
		due := later(sent, now).Add(delay)
		if n > 0 {
			packets <- packet{slices.Clone(buffer[:n]), due}
		}
		if err != nil {
			packets <- packet{nil, due}
			return
		}
	}
}

func (l *Link) write(ctx context.Context, to net.Conn, packets <-chan packet, room *semaphore.Weighted) {
	for p := range packets {
		// A write fails only if that end has gone, which the other direction passes on.
		switch {
		case !l.await(ctx, p.due):
		case p.data == nil:
			_ = to.(*net.TCPConn).CloseWrite()
		default:
			_, _ = to.Write(p.data)
		}
		room.Release(int64(len(p.data)))
	}
}

// await returns once it is due and the link is not frozen. It reports whether the link is still intact.
func (l *Link) await(ctx context.Context, due time.Time) bool {
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	l.mu.Lock()
	thawed := l.thawed
	l.mu.Unlock()
	select {
	case <-thawed:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (l *Link) speed() (delay time.Duration, rate int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.delay, l.rate
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
