package core

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/patchbay-go/patchbay/core/driver"
)

// taps costs a call one atomic load while nobody looks.
type taps struct {
	mu   sync.Mutex
	list atomic.Pointer[[]*driver.Tap]
}

func (h hostDriver) Tap(see driver.Tap) (remove func()) {
	h.taps.change(func(list []*driver.Tap) []*driver.Tap { return append(list, &see) })
	return func() {
		h.taps.change(func(list []*driver.Tap) []*driver.Tap {
			return slices.DeleteFunc(list, func(t *driver.Tap) bool { return t == &see })
		})
	}
}

func (t *taps) change(edit func([]*driver.Tap) []*driver.Tap) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if list := edit(slices.Clone(t.all())); len(list) > 0 {
		t.list.Store(&list)
	} else {
		t.list.Store(nil)
	}
}

func (t *taps) on() bool { return t.list.Load() != nil }

func (t *taps) all() []*driver.Tap {
	if list := t.list.Load(); list != nil {
		return *list
	}
	return nil
}

func (t *taps) show(c driver.Call) {
	for _, see := range t.all() {
		(*see)(c)
	}
}
