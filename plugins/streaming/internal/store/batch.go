package store

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
)

const (
	maxBatch      = 500
	maxBatchBytes = 4 << 20
	recheckAfter  = 250 * time.Millisecond
)

func (p *batchPolicy) gathered() bool { return p.unanswered == 0 && len(p.queue) >= p.wanted }

func (p *batchPolicy) signal() {
	if p.wake != nil && p.gathered() {
		select {
		case p.wake <- struct{}{}:
		default:
		}
	}
}

// join queues a write for a batch, if that pays. The lock is held.
func (w *writer) join(t *Stream, wr *write) bool {
	p := &t.policy
	if wr.unanswered != nil || p.wake == nil && (p.unanswered < crowd || !p.slow.holds()) {
		return false
	}
	if p.wake == nil {
		p.wake = make(chan struct{}, 1)
		go w.sendBatches(t, min(p.unanswered+1, maxBatch), time.Duration(p.unanswered+crowd)*p.pace)
	}
	wr.batched, p.queue = true, append(p.queue, wr)
	p.signal()
	return true
}

// sendBatches runs for as long as the stream is crowded and slow.
func (w *writer) sendBatches(t *Stream, expected int, patience time.Duration) {
	p := &t.policy
	w.mu.Lock()
	defer w.mu.Unlock()
	for {
		w.gather(p, crowd, patience)
		w.recheck(t)
		p.queue = slices.DeleteFunc(p.queue, func(wr *write) bool { return wr.ended })
		if len(p.queue) < crowd || !p.slow.holds() || w.life.Err() != nil {
			w.sendSingly(p, p.queue)
			p.queue, p.wake = nil, nil
			return
		}
		// The server makes a store for a batch when its first message comes, and that is
		// half of its work. The others gather meanwhile.
		b, start := batch{id: nuid.Next()}, time.Now()
		b.take(p, 1)
		w.stage(&b, "")
		w.gather(p, expected-1, patience)
		b.take(p, maxBatch)
		a := w.commit(&b)
		n, took := len(b.writes), time.Since(start)
		if p.judge(n, took, a.err == nil); a.err != nil {
			w.sendSingly(p, b.writes) // each gets its own answer, and its ID guards against a second copy
		} else {
			for i, wr := range b.writes {
				wr.tell(answer{ack: Ack{Stream: a.ack.Stream, Sequence: a.ack.Sequence - uint64(n-1-i)}})
			}
		}
		// The callers that were just answered are likely to be back at once.
		expected, patience = min(len(p.queue)+n, maxBatch), min(took/4, fault.RetryPause)
	}
}

// canBatch is false for a stream that republishes. The copies would keep the batch's
// headers, and a stream that gets them refuses them without a word.
func canBatch(cfg *jetstream.StreamConfig) bool {
	return cfg.AllowAtomicPublish && cfg.RePublish == nil
}

// recheck asks, without the lock, whether a stream can still take batches, and else ends them.
func (w *writer) recheck(t *Stream) {
	p := &t.policy
	if time.Since(p.checked) < recheckAfter {
		return
	}
	w.mu.Unlock()
	ctx, cancel := context.WithTimeout(w.life, resendAfter)
	defer cancel()
	now, err := w.js.Stream(ctx, t.Config.Name)
	w.mu.Lock()
	if err == nil && canBatch(&now.CachedInfo().Config) {
		p.checked = time.Now()
	} else {
		p.giveUp()
	}
}

// gather waits, without the lock, for the policy's queue to fill.
func (w *writer) gather(p *batchPolicy, wanted int, patience time.Duration) {
	p.wanted = wanted
	limit := time.After(min(patience, resendAfter))
	for waiting := true; waiting && !p.gathered(); {
		w.mu.Unlock()
		select {
		case <-p.wake:
		case <-limit:
			waiting = false
		}
		w.mu.Lock()
	}
}

// sendSingly keeps the lock, so that no later write overtakes these.
func (w *writer) sendSingly(p *batchPolicy, writes []*write) {
	for _, wr := range writes {
		if wr.batched = false; !wr.ended {
			w.publish(wr, w.markSent(p, wr))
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

// take moves writes from the policy's queue, until the batch has size of them or is full.
func (b *batch) take(p *batchPolicy, size int) {
	// However large the first is, another must carry the commit.
	for len(p.queue) > 0 && len(b.writes) < size && (b.bytes < maxBatchBytes || len(b.writes) == 1) {
		b.writes, b.bytes = append(b.writes, p.queue[0]), b.bytes+len(p.queue[0].msg.Data)
		p.queue = p.queue[1:]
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
		return answer{err: fault.ErrStopped}
	}
}
