package tap

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// mark is a driver.Message's Mark: one digit of flags, the call's ID and its root's
// in hexadecimal, and the calling service. It is text, since it also travels in a header.
type mark string

const (
	sampled = 1 << iota // every host keeps its view of the call, and of those nested in it
	counted             // a host has undertaken to count it

	idSize   = 16
	markHead = 1 + 2*idSize
)

// newMark marks a call. With no root, the call is its own.
func newMark(flags byte, root, caller string) mark {
	var room [markHead + 48]byte
	text := appendID(append(room[:0], '0'+flags), rand.Uint64())
	if root == "" {
		text = append(text, text[1:]...)
	}
	return mark(append(append(text, root...), caller...))
}

func appendID(dst []byte, id uint64) []byte {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], id)
	return hex.AppendEncode(dst, raw[:])
}

// wellFormed checks a mark from the network. The other methods need no more than its length.
func (m mark) wellFormed() bool {
	return m.usable() && m[0]&^(sampled|counted) == '0' && wire.IsName(string(m[:markHead])) && (m.caller() == "" || wire.IsName(m.caller()))
}

func (m mark) usable() bool       { return len(m) >= markHead }
func (m mark) has(flag byte) bool { return m[0]&flag != 0 }
func (m mark) id() string         { return string(m[1 : 1+idSize]) }
func (m mark) root() string       { return string(m[1+idSize : markHead]) }
func (m mark) caller() string     { return string(m[markHead:]) }

func (m mark) with(flag byte) mark { return mark(rune(m[0]|flag)) + m[1:] }

// servedID is the ID of the call that a route serves. Each delivery of an event has its own.
func (m mark) servedID(kind driver.Kind, instance, route string) string {
	if kind != driver.Event {
		return m.id()
	}
	return string(appendID(nil, pattern.Digest(m.id()+instance+route)))
}
