package driver

import "unique"

// Kind says what sort of call a message is. The zero value is an act. As the
// value of core.Attach, it sets the kind of an act.
//
// A kind travels with its name and traits, so hosts that lack the plugin that
// defined it treat it correctly. Two kinds with the same name and traits are equal.
type Kind struct{ handle unique.Handle[kind] }

type kind struct {
	name   string
	traits Trait
}

// Trait is a property of a Kind that hosts and middleware act on.
type Trait uint8

// The traits. They can be combined with |.
const (
	// LongLived calls may never end. A stopping host gives up relaying them, and
	// they do not count as load on a replica.
	LongLived Trait = 1 << iota
	// Watched calls fail with ErrUnavailable once the instance that has them is dead
	// or hung, after about five heartbeats. It is for deadlines that are too long to wait for.
	Watched
	// NoRetry calls must not be repeated by middleware.
	NoRetry
	// OneWay calls have no caller that waits for a result.
	OneWay
)

// Event is the kind of what Publish sends. It alone reaches listeners.
var Event = NewKind("event", OneWay)

// NewKind returns the kind with a name of letters, digits, - and _. Other hosts refuse any other name.
// A transport can rebuild every Kind from its String and its Traits.
func NewKind(name string, traits Trait) Kind {
	if k := (kind{name, traits}); k != (Kind{}).value() {
		return Kind{unique.Make(k)}
	}
	return Kind{}
}

func (k Kind) value() kind {
	if k == (Kind{}) {
		return kind{name: "act"}
	}
	return k.handle.Value()
}

// String returns the kind's name.
func (k Kind) String() string { return k.value().name }

// Traits returns all of the kind's traits.
func (k Kind) Traits() Trait { return k.value().traits }

// Has reports whether the kind has any of the traits.
func (k Kind) Has(traits Trait) bool { return k.Traits()&traits != 0 }
