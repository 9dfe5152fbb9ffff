package cache

import (
	"context"
	"encoding/json"
	"hash/maphash"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/auth"
)

// tag is shared by entries that are dropped together, so that dropping any number costs the same.
type tag struct {
	dropped atomic.Bool
	index   *index
	value   uint64
	users   int // guarded by index.mu
}

// anyValue is the value of a message that does not say which results it concerns.
const anyValue = 0

// index holds the tags of one event and one list of fields, by a hash of the fields' values.
type index struct {
	fields []string
	seed   maphash.Seed

	mu   sync.Mutex
	tags map[uint64]*tag
}

func (x *index) valueOf(fields map[string]string) uint64 {
	if len(x.fields) == 0 {
		return anyValue
	}
	var hash maphash.Hash
	hash.SetSeed(x.seed)
	for _, name := range x.fields {
		if fields[name] == "" {
			return anyValue
		}
		maphash.WriteComparable(&hash, fields[name])
	}
	return hash.Sum64()
}

func (x *index) acquire(fields map[string]string) *tag {
	value := x.valueOf(fields)
	x.mu.Lock()
	defer x.mu.Unlock()
	t := x.tags[value]
	if t == nil {
		t = &tag{index: x, value: value}
		x.tags[value] = t
	}
	t.users++
	return t
}

func (t *tag) release() {
	x := t.index
	x.mu.Lock()
	defer x.mu.Unlock()
	if t.users--; t.users == 0 && x.tags[t.value] == t {
		delete(x.tags, t.value)
	}
}

func (x *index) drop(event map[string]string) {
	value := x.valueOf(event)
	x.mu.Lock()
	defer x.mu.Unlock()
	if value == anyValue {
		for _, t := range x.tags {
			t.dropped.Store(true)
		}
		clear(x.tags)
		return
	}
	for _, v := range []uint64{value, anyValue} {
		if t := x.tags[v]; t != nil {
			t.dropped.Store(true)
			delete(x.tags, v)
		}
	}
}

// fieldsOf returns a message's top-level values, each in one spelling. Where there is
// doubt what a handler reads, the value is "", so that too much is dropped and never too little.
func fieldsOf(body []byte) map[string]string {
	var raw map[string]json.RawMessage
	if codec.Unmarshal(body, &raw) != nil {
		return nil
	}
	fields := make(map[string]string, len(raw))
	for name, value := range raw {
		name = driver.FoldKey(name)
		if _, twice := fields[name]; twice {
			fields[name] = ""
		} else {
			fields[name] = textOf(value)
		}
	}
	return fields
}

// textOf gives 7, 7.0 and "7" one text, and null, lists and objects none.
func textOf(value json.RawMessage) (text string) {
	switch value[0] {
	case '{', '[', 'n':
		return ""
	case '"':
		_ = codec.Unmarshal(value, &text) // the message has been parsed
	default:
		text = string(value)
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil && math.Abs(number) < 1<<53 { // it is exact
		return strconv.FormatFloat(number, 'g', -1, 64)
	}
	return text
}

// listeners are the host's routes for the events that drop results, one for each pattern.
type listeners struct {
	adding    sync.Mutex
	byPattern map[string]*atomic.Pointer[[]*index]

	mu     sync.Mutex // apart from adding, whose holder may be waiting for the host
	routes []*core.Route
}

// lost counts the events that the listeners have had no room for.
func (l *listeners) lost() (n int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.routes {
		n += r.Stats().Dropped
	}
	return n
}

// dropping drops results when one of the listeners gets an event. It comes before
// the middleware that can refuse an event, since a refusal would leave stale results.
func dropping(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		if indexes, ok := core.Attached[*atomic.Pointer[[]*index]](req); ok {
			event := fieldsOf(req.Body)
			for _, x := range *indexes.Load() {
				x.drop(event)
			}
		}
		return next(ctx, req)
	}
}

// indexFor listens for an event, if the host does not yet, and returns the index of the fields.
func (l *listeners) indexFor(host *core.Host, d Drop) (*index, error) {
	pattern, _, err := driver.ParsePattern(d.Event)
	if err != nil {
		return nil, err
	}
	l.adding.Lock()
	defer l.adding.Unlock()
	indexes := l.byPattern[pattern]
	if indexes == nil {
		indexes = new(atomic.Pointer[[]*index])
		indexes.Store(new([]*index))
		// A queue group of its own is Broadcast that leaves the host's other listeners alone.
		// Events carry no token, and all that a stranger's can do is to cause a miss.
		route, err := host.On(pattern, func(context.Context, *core.Request) error { return nil }, // dropping does the work
			core.Attach(indexes), core.Queue("patchbay.cache."+host.ID()), auth.Public(), core.Doc("Drops cached results."))
		if err != nil {
			return nil, err
		}
		l.mu.Lock()
		l.routes = append(l.routes, route)
		l.mu.Unlock()
		if l.byPattern == nil {
			l.byPattern = map[string]*atomic.Pointer[[]*index]{}
		}
		l.byPattern[pattern] = indexes
	}
	x := &index{seed: maphash.MakeSeed(), tags: map[uint64]*tag{}}
	for _, name := range d.Fields {
		x.fields = append(x.fields, driver.FoldKey(name))
	}
	known := *indexes.Load()
	if i := slices.IndexFunc(known, func(other *index) bool { return slices.Equal(other.fields, x.fields) }); i >= 0 {
		return known[i], nil
	}
	indexes.Store(new(append(slices.Clip(known), x)))
	return x, nil
}
