package natsrpc

import "time"

// shareBytes is the size up to which frames share a message.
const shareBytes = 32 << 10

// batch is a shared message being filled. All but its number is its filler's to set.
type batch struct {
	subject string
	version int // of the frames that its receiver reads
	number  uint64
	at      time.Duration // when it was begun
	expires time.Duration // its last deadline
	to      *caller
	data    []byte
}

// packer gathers frames into one message for each destination.
type packer[K comparable] struct {
	limit func() int
	send  func(*batch)

	open    map[K]*batch
	lastKey K
	last    *batch
	spare   []*batch
	opened  uint64
}

// room returns key's message, after sending it if a frame of that size would not fit. It may be empty.
func (p *packer[K]) room(key K, size int) *batch {
	if p.last == nil || key != p.lastKey {
		p.lastKey, p.last = key, p.batchFor(key)
	}
	b := p.last
	if len(b.data) > 0 && len(b.data)+size > min(shareBytes, p.limit()) {
		p.send(b)
		b.data = b.data[:0]
	}
	if len(b.data) == 0 {
		p.opened++
		b.number = p.opened
	}
	return b
}

func (p *packer[K]) batchFor(key K) *batch {
	b := p.open[key]
	if b != nil {
		return b
	}
	if n := len(p.spare); n > 0 {
		b, p.spare = p.spare[n-1], p.spare[:n-1]
	} else {
		b = &batch{}
	}
	if p.open == nil {
		p.open = map[K]*batch{}
	}
	p.open[key] = b
	return b
}

func (p *packer[K]) flush() {
	const keptBuffers = 8
	for _, b := range p.open {
		p.send(b)
		if *b = (batch{data: b.data[:0]}); len(p.spare) < keptBuffers {
			p.spare = append(p.spare, b)
		}
	}
	clear(p.open)
	p.last = nil
}
