package schedule

import (
	"cmp"
	"slices"
	"time"
)

// Item is a message in a Queue.
type Item[T any] struct {
	Value    T
	Sequence uint64 // the lowest runs first
	Key      string
	Size     int // of what Config.Shed drops

	state  state
	parked bool // it may wait for long, and so takes no place in the window
	probed bool // it has failed during this pause
	timer  *time.Timer
}

type state uint8

const (
	absent state = iota
	waiting
	running
	detached // its handler has returned, but it is not settled
	resting  // until its next attempt
)

// line is the items of one key. Unless one of them is taken, the first is also in the ready list.
type line[T any] struct {
	waiting list[T]
	taken   bool
	since   uint64 // the tick at which it was
	stalled bool   // its items are parked
}

// list is sorted by sequence.
type list[T any] []*Item[T]

func (l list[T]) search(sequence uint64) int {
	i, _ := slices.BinarySearchFunc(l, sequence, func(it *Item[T], s uint64) int { return cmp.Compare(it.Sequence, s) })
	return i
}

func (l *list[T]) insert(it *Item[T]) (first bool) {
	i := len(*l)
	if i > 0 && (*l)[i-1].Sequence > it.Sequence {
		i = l.search(it.Sequence + 1)
	}
	*l = slices.Insert(*l, i, it)
	return i == 0
}

func (l *list[T]) remove(it *Item[T]) {
	if len(*l) > 1 && (*l)[0] == it { // the last one goes below, which keeps its room for the next
		(*l)[0], *l = nil, (*l)[1:]
		return
	}
	i := l.search(it.Sequence)
	i += slices.Index((*l)[i:], it)
	*l = slices.Delete(*l, i, i+1)
}
