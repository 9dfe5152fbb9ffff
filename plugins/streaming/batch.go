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
		l.wake, l.wanted = make(chan struct{}, 1), min(l.flying+1, maxBatch)
		go w.sendBatches(l, time.Duration(l.flying+crowd)*l.pace)
	}
	wr.batched, l.queue = true, append(l.queue, wr)
	l.signal()
	return true
}

// sendBatches runs for as long as the lane is crowded and slow.
func (w *writer) sendBatches(l *lane, patience time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for {
		w.gather(l, patience)
		l.queue = slices.DeleteFunc(l.queue, func(wr *write) bool { return wr.ended })
		if len(l.queue) < crowd || !l.slow.holds() || w.life.Err() != nil {
			w.sendSingly(l, l.queue)
			l.queue, l.wake = nil, nil
			return
		}
		n := 0
		for size := 0; n < min(len(l.queue), maxBatch) && size < maxBatchBytes; n++ {
			size += len(l.queue[n].msg.Data)
		}
		batch, start := l.queue[:n], time.Now()
		l.queue = l.queue[n:]
		a := w.commit(batch)
		took := time.Since(start)
		if l.judge(n, took, a.err == nil); a.err != nil {
			w.sendSingly(l, batch) // each gets its own answer, and its ID guards against a second copy
		} else {
			for i, wr := range batch {
				wr.tell(answer{ack: Ack{Stream: a.ack.Stream, Sequence: a.ack.Sequence - uint64(n-1-i)}})
			}
		}
		// The callers that were just answered are likely to be back at once.
		l.wanted, patience = min(len(l.queue)+n, maxBatch), min(took/4, retryPause)
	}
}

// gather waits, without the lock, for the lane's queue to fill.
func (w *writer) gather(l *lane, patience time.Duration) {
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

// commit sends an atomic batch and waits, without the lock, for its one answer.
func (w *writer) commit(batch []*write) answer {
	whole := newWrite(nil)
	reply := w.expect(whole)
	w.mu.Unlock()
	defer w.mu.Lock()
	defer w.end(whole)
	id, header := []string{nuid.Next()}, nats.Header{}
	for i, wr := range batch {
		clear(header)
		maps.Copy(header, wr.msg.Header)
		header["Nats-Batch-Id"] = id
		header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		msg := nats.Msg{Subject: wr.msg.Subject, Header: header, Data: wr.msg.Data}
		if i == len(batch)-1 {
			header.Set("Nats-Batch-Commit", "1")
			msg.Reply = reply
		}
		if err := w.nc.PublishMsg(&msg); err != nil {
			return answer{err: err}
		}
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
