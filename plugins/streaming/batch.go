package streaming

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"
)

const (
	maxBatch      = 500
	maxBatchBytes = 4 << 20
)

func (l *lane) gathered() bool { return l.flying == 0 && len(l.queue) >= l.wanted }

func (l *lane) signal() {
	if l.wake != nil && l.gathered() {
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
}

// join queues a write for a batch, if that pays. The lock is held.
func (w *writer) join(l *lane, wr *write) bool {
	if wr.flying != nil || l.wake == nil && (l.flying < crowd || !l.slow.holds()) {
		return false
	}
	if l.wake == nil {
		l.wake = make(chan struct{}, 1)
		go w.sendBatches(l, min(l.flying+1, maxBatch), time.Duration(l.flying+crowd)*l.pace)
	}
	wr.batched, l.queue = true, append(l.queue, wr)
	l.signal()
	return true
}

// sendBatches runs for as long as the lane is crowded and slow.
func (w *writer) sendBatches(l *lane, expected int, patience time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for {
		w.gather(l, crowd, patience)
		l.queue = slices.DeleteFunc(l.queue, func(wr *write) bool { return wr.ended })
		if len(l.queue) < crowd || !l.slow.holds() || w.life.Err() != nil {
			w.sendSingly(l, l.queue)
			l.queue, l.wake = nil, nil
			return
		}
		// The server makes a store for a batch when its first message comes, and that is
		// half of its work. The others gather meanwhile.
		b, start := batch{id: nuid.Next()}, time.Now()
		b.take(l, 1)
		w.stage(&b, "")
		w.gather(l, expected-1, patience)
		b.take(l, maxBatch)
		a := w.commit(&b)
		n, took := len(b.writes), time.Since(start)
		if l.judge(n, took, a.err == nil); a.err != nil {
			w.sendSingly(l, b.writes) // each gets its own answer, and its ID guards against a second copy
		} else {
			for i, wr := range b.writes {
				wr.tell(answer{ack: Ack{Stream: a.ack.Stream, Sequence: a.ack.Sequence - uint64(n-1-i)}})
			}
		}
		// The callers that were just answered are likely to be back at once.
		expected, patience = min(len(l.queue)+n, maxBatch), min(took/4, retryPause)
	}
}

// gather waits, without the lock, for the lane's queue to fill.
func (w *writer) gather(l *lane, wanted int, patience time.Duration) {
	l.wanted = wanted
	limit := time.After(min(patience, resendAfter))
	for waiting := true; waiting && !l.gathered(); {
		w.mu.Unlock()
		select {
		case <-l.wake:
		case <-limit:
			waiting = false
		}
		w.mu.Lock()
	}
}

// sendSingly keeps the lock, so that no later write overtakes these.
func (w *writer) sendSingly(l *lane, writes []*write) {
	for _, wr := range writes {
		if wr.batched = false; !wr.ended {
			w.publish(wr, w.takeOff(l, wr))
		}
	}
}

// batch is an atomic batch on its way.
type batch struct {
	id          string
	writes      []*write
	sent, bytes int
	err         error
}

// take moves writes from the lane's queue, until the batch has size of them or is full.
func (b *batch) take(l *lane, size int) {
	// However large the first is, another must carry the commit.
	for len(l.queue) > 0 && len(b.writes) < size && (b.bytes < maxBatchBytes || len(b.writes) == 1) {
		b.writes, b.bytes = append(b.writes, l.queue[0]), b.bytes+len(l.queue[0].msg.Data)
		l.queue = l.queue[1:]
	}
}

// stage sends, without the lock, the writes that a batch has gained. A reply subject commits it.
func (w *writer) stage(b *batch, reply string) {
	w.mu.Unlock()
	defer w.mu.Lock()
	id, header := []string{b.id}, nats.Header{}
	for _, wr := range b.writes[b.sent:] {
		b.sent++
		clear(header)
		maps.Copy(header, wr.msg.Header)
		header["Nats-Batch-Id"] = id
		header.Set("Nats-Batch-Sequence", strconv.Itoa(b.sent))
		msg := nats.Msg{Subject: wr.msg.Subject, Header: header, Data: wr.msg.Data}
		if reply != "" && b.sent == len(b.writes) {
			header.Set("Nats-Batch-Commit", "1")
			msg.Reply = reply
		}
		if b.err == nil {
			b.err = w.nc.PublishMsg(&msg)
		}
	}
}

// commit sends the rest of a batch and waits, without the lock, for its one answer.
func (w *writer) commit(b *batch) answer {
	whole := newWrite(nil)
	w.stage(b, w.expect(whole))
	w.mu.Unlock()
	defer w.mu.Lock()
	defer w.end(whole)
	if b.err != nil {
		return answer{err: b.err}
	}
	select {
	case a := <-whole.answer:
		return a
	case <-time.After(2 * resendAfter):
		return answer{err: errNoStream}
	case <-w.life.Done():
		return answer{err: errStopped}
	}
}
