package pattern

import "slices"

// Index holds patterns, each with a value. Reads may run together; a change
// needs the Index to itself. The zero value is empty.
type Index[T any] struct {
	topics map[string]*table[T]
	wild   []*table[T]
}

// table holds the patterns of one topic in a trie of their literal fields. A
// lookup follows only the edges that the message has, so its cost does not
// depend on how many others there are.
type table[T any] struct {
	topic string
	keys  map[string]*key // by folded name
	root  node[T]
	size  int
	// initials rules out most other keys without a map lookup.
	initials uint64
}

// key is a field that some pattern of a table asks about, in any letter case.
type key struct {
	folded    string
	spellings []string
	users     int
}

type edge struct {
	key   *key
	value Value
}

type node[T any] struct {
	next  map[edge]*node[T]
	items []*item[T] // they differ in regular expressions or in the spelling of keys
}

type item[T any] struct {
	pattern *Pattern
	keys    []*key // parallel to pattern.Fields
	value   T
}

// Add inserts p, which the index must not hold yet.
func (x *Index[T]) Add(p *Pattern, value T) {
	t := x.topics[p.Topic]
	if t == nil {
		t = &table[T]{topic: p.Topic, keys: map[string]*key{}}
		if x.topics == nil {
			x.topics = map[string]*table[T]{}
		}
		x.topics[p.Topic] = t
		if p.Wild {
			x.wild = append(x.wild, t)
		}
	}
	t.size++
	it, n := &item[T]{pattern: p, value: value}, &t.root
	for _, f := range p.Fields {
		k := t.use(f)
		it.keys = append(it.keys, k)
		if f.re == nil {
			n = n.child(edge{k, f.Value})
		}
	}
	n.items = append(n.items, it)
}

func (t *table[T]) use(f Field) *key {
	k := t.keys[f.folded]
	if k == nil {
		k = &key{folded: f.folded}
		t.keys[f.folded] = k
		t.initials |= initial(f.folded)
	}
	k.users++
	if !slices.Contains(k.spellings, f.Key) {
		k.spellings = append(k.spellings, f.Key)
	}
	return k
}

// initial is one bit that equal keys share.
func initial(folded string) uint64 {
	if folded == "" {
		return 0
	}
	return 1 << ((int(folded[0]) + 7*len(folded)) % 64)
}

// bit stands for one spelling in a set of them; it is 0 for one that no pattern uses.
func (k *key) bit(spelling string) uint64 {
	if i := slices.Index(k.spellings, spelling); i >= 0 {
		return 1 << (i % 64)
	}
	return 0
}

func (n *node[T]) child(e edge) *node[T] {
	if n.next[e] == nil {
		if n.next == nil {
			n.next = map[edge]*node[T]{}
		}
		n.next[e] = &node[T]{}
	}
	return n.next[e]
}

// Remove takes out p, which the index must hold.
func (x *Index[T]) Remove(p *Pattern) {
	t := x.topics[p.Topic]
	t.prune(&t.root, p, p.Fields)
	for _, f := range p.Fields {
		k := t.keys[f.folded]
		if k.users--; k.users == 0 {
			delete(t.keys, f.folded)
		}
	}
	if t.size--; t.size == 0 {
		delete(x.topics, p.Topic)
		x.wild = slices.DeleteFunc(x.wild, func(w *table[T]) bool { return w == t })
	}
}

func (t *table[T]) prune(n *node[T], p *Pattern, rest []Field) {
	i := slices.IndexFunc(rest, func(f Field) bool { return f.re == nil })
	if i < 0 {
		n.items = slices.DeleteFunc(n.items, func(it *item[T]) bool { return it.pattern.text == p.text })
		return
	}
	e := edge{t.keys[rest[i].folded], rest[i].Value}
	child := n.next[e]
	t.prune(child, p, rest[i+1:])
	if len(child.items) == 0 && len(child.next) == 0 {
		delete(n.next, e)
	}
}
