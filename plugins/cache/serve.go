package cache

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/internal/answer"
)

// action is a route whose results are kept.
type action struct {
	Rule
	number  uint64
	indexes []*index
}

// key is a hash, so that the cache holds neither messages nor tokens.
type key [sha256.Size]byte

func (a *action) keyOf(ctx context.Context, req *core.Request) key {
	var room [1024]byte
	text := binary.AppendUvarint(room[:0], a.number)
	text = appendPart(appendPart(text, req.Topic), req.Body)
	meta := core.AllMeta(ctx)
	if len(meta) == 0 {
		return sha256.Sum256(text)
	}
	for _, name := range slices.Sorted(maps.Keys(meta)) {
		if a.dependsOn(name) {
			text = appendPart(appendPart(text, name), meta[name])
		}
	}
	return sha256.Sum256(text)
}

// dependsOn reports whether a key of the metadata tells results apart. The whole token stands
// for the caller, since two tokens of one subject can differ in scopes or in any other claim.
func (a *action) dependsOn(name string) bool {
	if name == core.MetaAuthorization {
		return !a.Shared
	}
	return a.ByMeta == nil || slices.Contains(a.ByMeta, name)
}

func appendPart[T string | []byte](text []byte, part T) []byte {
	return append(binary.AppendUvarint(text, uint64(len(part))), part...)
}

// entry is one run of a handler, from its start until its result is evicted.
type entry struct {
	lifetime time.Duration
	period   *tag
	tags     []*tag // taken before the run, so that an event during it counts

	done chan struct{}
	// Set before done is closed.
	result   answer.Result
	err      error
	sharable bool
}

func (e *entry) dropped() bool {
	return e.period.dropped.Load() || slices.ContainsFunc(e.tags, func(t *tag) bool { return t.dropped.Load() })
}

func (e *entry) release() {
	for _, t := range e.tags {
		t.release()
	}
}

// weight estimates the memory that an entry holds.
func (e *entry) weight() uint32 {
	const perEntry, perTag, perHeader = 384, 160, 512
	n := perEntry + perTag*len(e.tags) + cap(e.result.Body)
	for name := range e.result.Header {
		n += perHeader + len(name) + len(e.result.Header.Get(name))
	}
	return uint32(min(uint64(n), math.MaxUint32))
}

func (c *Cache) serve(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		a, cached := core.Attached[*action](req)
		if !cached || req.Kind != core.KindAct {
			return next(ctx, req)
		}
		k := a.keyOf(ctx, req)
		for {
			period := c.period.Load()
			if period == nil {
				return next(ctx, req)
			}
			e := c.kept(k)
			if e == nil {
				own := a.newEntry(period, req.Body)
				if e = c.join(k, own); e == own {
					return c.fill(ctx, req, next, k, own)
				}
				own.release()
				select {
				case <-e.done:
				case <-ctx.Done():
					return nil, ctx.Err()
				}
			}
			if e.sharable {
				c.hits.Add(1)
				return e.result.Give(req), e.err
			}
		}
	}
}

func (c *Cache) kept(k key) *entry {
	if e, ok := c.entries.Load().GetIfPresent(k); ok && !e.dropped() {
		return e
	}
	return nil
}

func (a *action) newEntry(period *tag, body []byte) *entry {
	e := &entry{lifetime: a.For, period: period, done: make(chan struct{})}
	if len(a.indexes) > 0 {
		fields := fieldsOf(body)
		for _, index := range a.indexes {
			e.tags = append(e.tags, index.acquire(fields))
		}
	}
	return e
}

// join returns the run that a miss shares, which is own if there is no other.
func (c *Cache) join(k key, own *entry) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.filling[k]; e != nil && !e.dropped() {
		return e
	}
	if e := c.kept(k); e != nil { // it has just ended
		return e
	}
	c.filling[k] = own
	return own
}

func (c *Cache) fill(ctx context.Context, req *core.Request, next core.Handler, k key, e *entry) (any, error) {
	c.misses.Add(1)
	defer func() { // also after a panic
		if e.sharable && e.err == nil && !e.dropped() {
			c.entries.Load().Set(k, e)
		} else {
			e.release()
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.filling[k] == e {
			delete(c.filling, k)
		}
		close(e.done)
	}()
	e.result, e.err = answer.Record(ctx, req, next)
	// A failure for want of this caller's time says nothing about the others' calls.
	gaveUp := e.err != nil && (ctx.Err() != nil || time.Until(req.Deadline()) <= 0)
	e.sharable = !e.result.Chunked && !gaveUp
	return core.Raw(e.result.Body), e.err
}
