package wire

import (
	"cmp"
	"encoding/binary"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
)

// The first byte of a shared message says what its frames are. None starts JSON.
const (
	Calls   byte = 0x01
	Replies byte = 0x02
	Cancels byte = 0x03
	// TimedCalls are Calls after the sender's clock, as a varint.
	TimedCalls byte = 0x04
	// Controls is followed by one Control, as JSON.
	Controls byte = 0x05
)

// Statuses of a reply.
const (
	OK byte = iota
	Failed
	// Misdirected says that the host no longer holds the route that a relay aimed at.
	Misdirected
)

// Version is what a host announces that it can read. A reader cannot skip a field
// that it does not know, so a frame has only the fields of its reader's version.
// Version 1 added Named, Chain, Mark, TimedCalls and Controls.
const Version = 1

// Overhead is the most that a frame or Patchbay's headers add to a call's Size.
const Overhead = 128

// ErrMalformed is returned for bytes that are not frames.
var ErrMalformed = errors.New("malformed shared message")

// Head is the part of a frame that is not in its message. A reply's frame has only
// a message's Header and Body, and a cancellation's only its Reply.
type Head struct {
	ID      uint64
	Code    byte          // a call's kind or a reply's status
	Timeout time.Duration // time left
}

const (
	flagPinned = 1 << iota
	flagExtras
	flagUnsampled
	flagOnly
	flagNamed
	flagChain
	flagMark
)

// Size returns a message's size without Overhead, in either wire form.
func Size(m *driver.Message) int {
	n := len(m.Body) + len(m.Meta) + len(m.RelayedFor) + len(m.Reply)
	if m.Unsampled {
		n += 72 // as a header
	}
	if m.Only != 0 {
		n += 40 // as a header
	}
	if m.Chain != 0 {
		n += 40
	}
	if m.Mark != "" {
		n += 20 + len(m.Mark)
	}
	if m.Kind != (driver.Kind{}) && kindCode(m.Kind) == namedKind {
		n += 32 + len(m.Kind.String())
	}
	return n + HeaderSize(m.Header)
}

// HeaderSize returns the size of headers in either wire form.
func HeaderSize(header nats.Header) (n int) {
	if len(header) == 0 {
		return 0 // starting an iteration costs more
	}
	for key, values := range header {
		for _, value := range values {
			n += len(key) + len(value) + 6
		}
	}
	return n
}

// AppendCall adds a call to a shared message, for a host of the given version.
func AppendCall(dst []byte, id uint64, m *driver.Message, now time.Duration, version int) []byte {
	var flags byte
	if !m.Reach.Has(driver.OtherHosts) {
		flags |= flagPinned
	}
	if m.Named != 0 && version >= 1 {
		flags |= flagNamed
	}
	if m.Chain != 0 && version >= 1 {
		flags |= flagChain
	}
	if m.Mark != "" && version >= 1 {
		flags |= flagMark
	}
	return appendFrame(dst, flags, Head{id, kindCode(m.Kind), m.Deadline - now}, m)
}

// AppendReply adds a reply to a shared message.
func AppendReply(dst []byte, id uint64, status byte, header nats.Header, body []byte) []byte {
	return appendFrame(dst, 0, Head{ID: id, Code: status}, &driver.Message{Header: header, Body: body})
}

// AppendCancel adds the cancellation of a call whose reply would go to inbox.
func AppendCancel(dst []byte, id uint64, inbox string) []byte {
	return appendFrame(dst, 0, Head{ID: id}, &driver.Message{Reply: inbox})
}

func appendFrame(dst []byte, flags byte, head Head, m *driver.Message) []byte {
	if m.Unsampled {
		flags |= flagUnsampled
	}
	if m.Only != 0 {
		flags |= flagOnly
	}
	if m.Meta != "" || m.RelayedFor != "" || m.Reply != "" || len(m.Header) > 0 || head.Code == namedKind {
		flags |= flagExtras
	}
	dst = append(dst, flags, head.Code, m.Depth)
	dst = binary.AppendUvarint(dst, head.ID)
	dst = binary.AppendUvarint(dst, uint64(max(head.Timeout, 0)))
	if m.Only != 0 {
		dst = binary.AppendUvarint(dst, m.Only)
	}
	if flags&flagNamed != 0 {
		dst = append(dst, m.Named)
	}
	if flags&flagChain != 0 {
		dst = binary.AppendUvarint(dst, m.Chain)
	}
	if flags&flagMark != 0 {
		dst = appendSized(dst, m.Mark)
	}
	if flags&flagExtras != 0 {
		dst = appendSized(appendSized(appendSized(dst, m.Meta), m.RelayedFor), m.Reply)
		if head.Code == namedKind {
			dst = appendSized(appendSized(dst, headerKindName), kindText(m.Kind))
		}
		for key, values := range m.Header {
			for _, value := range values {
				if key != "" {
					dst = appendSized(appendSized(dst, key), value)
				}
			}
		}
		dst = append(dst, 0)
	}
	return appendSized(dst, m.Body)
}

func appendSized[T ~string | []byte](dst []byte, v T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(v))), v...)
}

// Reader yields the frames of a message. Their bodies share its memory.
type Reader struct {
	rest []byte
	meta driver.Meta // the last frame's, which a caller's next one often shares
	Err  error
}

// NewReader reads data, which must start with the byte want.
func NewReader(data []byte, want byte) Reader {
	if len(data) == 0 || data[0] != want {
		return Reader{Err: ErrMalformed}
	}
	return Reader{rest: data[1:]}
}

// OpenCalls starts a shared message of calls, for a host of the given version.
func OpenCalls(dst []byte, now time.Duration, version int) []byte {
	if version < 1 {
		return append(dst, Calls)
	}
	return binary.AppendVarint(append(dst, TimedCalls), int64(now))
}

// ReadCalls undoes OpenCalls. Sent is 0 if the sender gave no time.
func ReadCalls(data []byte) (r Reader, sent time.Duration) {
	if r = NewReader(data, TimedCalls); r.Err != nil {
		return NewReader(data, Calls), 0
	}
	at, n := binary.Varint(r.rest)
	if n <= 0 {
		r.fail()
		return r, 0
	}
	r.rest = r.rest[n:]
	return r, time.Duration(at)
}

// Next reads a frame. It returns false at the end and when Err is set. For a call, Finish does the rest.
func (r *Reader) Next(head *Head, m *driver.Message) bool {
	if len(r.rest) == 0 {
		return false
	}
	flags := r.byte()
	head.Code = r.byte()
	*m = driver.Message{Depth: r.byte(), Unsampled: flags&flagUnsampled != 0, Reach: driver.Actions | driver.OtherHosts}
	if flags&flagPinned != 0 {
		m.Reach = driver.Actions
	}
	head.ID = r.number()
	head.Timeout = time.Duration(min(r.number(), uint64(clock.Forever)))
	if flags&flagOnly != 0 {
		m.Only = r.number()
	}
	if flags&flagNamed != 0 {
		m.Named = r.byte()
	}
	if flags&flagChain != 0 {
		m.Chain = r.number()
	}
	if flags&flagMark != 0 {
		m.Mark = string(r.sized())
	}
	if flags&flagExtras != 0 {
		if meta := r.sized(); string(meta) != string(r.meta) {
			r.meta = driver.Meta(meta)
		}
		m.Meta, m.RelayedFor, m.Reply = r.meta, string(r.sized()), string(r.sized())
		for key := r.sized(); len(key) > 0; key = r.sized() {
			if m.Header == nil {
				m.Header = nats.Header{}
			}
			m.Header.Add(string(key), string(r.sized()))
		}
	}
	m.Body = r.sized()
	return r.Err == nil
}

// Finish gives a call that arrived at a given time its kind and its deadline.
func (head *Head) Finish(m *driver.Message, now time.Duration) (err error) {
	if head.Timeout > 0 {
		m.Deadline = cmp.Or(now+head.Timeout, 1)
	}
	if head.Code != 0 {
		m.Kind, err = readKind(head.Code, m.Header.Get(headerKindName))
		delete(m.Header, headerKindName)
	}
	return err
}

func (r *Reader) fail() { r.rest, r.Err = nil, ErrMalformed }

func (r *Reader) byte() (b byte) {
	if len(r.rest) == 0 {
		r.fail()
		return 0
	}
	b, r.rest = r.rest[0], r.rest[1:]
	return b
}

func (r *Reader) number() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *Reader) sized() []byte {
	n := r.number()
	if n > uint64(len(r.rest)) {
		r.fail()
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}
