package pattern

import (
	"fmt"
	"iter"
	"strings"

	"github.com/patchbay-go/patchbay/wildcard"
)

// Reserved starts the subjects that hosts use among themselves.
const Reserved = "_PB."

// CheckTopic reports whether topic is a usable NATS subject, and whether it holds a wildcard.
func CheckTopic(topic string) (wild bool, err error) {
	switch {
	case len(topic) > MaxTopic:
		return false, fmt.Errorf("the topic has %d bytes, and the limit is %d", len(topic), MaxTopic)
	case strings.HasPrefix(topic, Reserved):
		return false, fmt.Errorf("topics that start with %q are reserved", Reserved)
	}
	if wild, err = wildcard.Check(topic); err != nil {
		return false, fmt.Errorf("the topic %w", err)
	}
	return wild, nil
}

func isWildcard(token string) bool { return token == "*" || token == ">" }

// Meet returns a subject that both topics cover, if there is one.
func Meet(a, b string) (string, bool) {
	as, bs := strings.Split(a, "."), strings.Split(b, ".")
	if len(as) < len(bs) {
		as, bs = bs, as
	}
	for i, token := range as {
		if !isWildcard(token) {
			continue
		}
		as[i] = "_"
		if i < len(bs) && !isWildcard(bs[i]) {
			as[i] = bs[i]
		}
	}
	return strings.Join(as, "."), wildcard.Overlap(a, b)
}

// Topics maps topics to values, and finds those that overlap a topic without
// visiting the others. The zero value is empty.
type Topics[V any] struct{ all, wild map[string]V }

// Get returns the value of exactly this topic, or the zero value.
func (t *Topics[V]) Get(topic string) V { return t.all[topic] }

// Len returns the number of topics.
func (t *Topics[V]) Len() int { return len(t.all) }

// Set gives a topic its value.
func (t *Topics[V]) Set(topic string, value V) {
	if t.all == nil {
		t.all, t.wild = map[string]V{}, map[string]V{}
	}
	if t.all[topic] = value; wildcard.Has(topic) {
		t.wild[topic] = value
	}
}

// Delete takes a topic out.
func (t *Topics[V]) Delete(topic string) {
	delete(t.all, topic)
	delete(t.wild, topic)
}

// Overlapping yields the values of the topics that share a subject with topic. ">" yields all.
func (t *Topics[V]) Overlapping(topic string) iter.Seq[V] {
	return func(yield func(V) bool) {
		others := t.wild
		if wildcard.Has(topic) {
			others = t.all
		} else if value, ok := t.all[topic]; ok && !yield(value) || len(others) == 0 {
			return
		}
		for other, value := range others {
			if (topic == ">" || wildcard.Overlap(other, topic)) && !yield(value) {
				return
			}
		}
	}
}
