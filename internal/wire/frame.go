package wire

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
)

// The first byte of a shared message says what its frames are. None starts JSON.
const (
	Calls   byte = 0x01
	Replies byte = 0x02
	Cancels byte = 0x03
)

// Statuses of a reply.
const (
	OK byte = iota
	Failed
	// Misdirected says that the host no longer holds the route that a relay aimed at.
	Misdirected
)

// Overhead is the most that a frame or Patchbay's headers add to a call's Size.
const Overhead = 128

// ErrMalformed is returned for bytes that are not frames.
var ErrMalformed = errors.New("malformed shared message")

// Frame is one call, reply or cancellation.
type Frame struct {
	ID        uint64
	Kind      byte // a call's kind or a reply's status
	Depth     byte
	Pinned    bool          // run on this host or not at all
	Unsampled bool          // in a new trace that is not recorded
	Timeout   time.Duration // time left
	Only      uint64        // the digest of the one pattern that may run it, or 0
	Meta      string
	Aim       string // a relayed call's pattern, as the relay saw it
	Reply     string // the subject on which the first caller waits
	Header    nats.Header
	Body      []byte
}

const (
	flagPinned = 1 << iota
	flagExtras
	flagUnsampled
	flagOnly
)

// Size returns the frame's size without Overhead, in either wire form.
func (f *Frame) Size() int {
	n := len(f.Body) + len(f.Meta) + len(f.Aim) + len(f.Reply)
	if f.Unsampled {
		n += 72 // as a header
	}
	if f.Only != 0 {
		n += 40 // as a header
	}
	for key, values := range f.Header {
		for _, value := range values {
			n += len(key) + len(value) + 6
		}
	}
	return n
}

// Append adds f to a message.
func (f *Frame) Append(dst []byte) []byte {
	var flags byte
	if f.Pinned {
		flags |= flagPinned
	}
	if f.Unsampled {
		flags |= flagUnsampled
	}
	if f.Only != 0 {
		flags |= flagOnly
	}
	if f.Meta != "" || f.Aim != "" || f.Reply != "" || len(f.Header) > 0 {
		flags |= flagExtras
	}
	dst = append(dst, flags, f.Kind, f.Depth)
	dst = binary.AppendUvarint(dst, f.ID)
	dst = binary.AppendUvarint(dst, uint64(max(f.Timeout, 0))) //nolint:gosec // not negative
	if f.Only != 0 {
		dst = binary.AppendUvarint(dst, f.Only)
	}
	if flags&flagExtras != 0 {
		dst = appendSized(appendSized(appendSized(dst, f.Meta), f.Aim), f.Reply)
		for key, values := range f.Header {
			for _, value := range values {
				if key != "" {
					dst = appendSized(appendSized(dst, key), value)
				}
			}
		}
		dst = append(dst, 0)
	}
	return appendSized(dst, f.Body)
}

func appendSized[T string | []byte](dst []byte, v T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(v))), v...)
}

// Reader yields the frames of a message. Their bodies share its memory.
type Reader struct {
	rest []byte
	Err  error
}

// NewReader reads data, which must start with the byte want.
func NewReader(data []byte, want byte) Reader {
	if len(data) == 0 || data[0] != want {
		return Reader{Err: ErrMalformed}
	}
	return Reader{rest: data[1:]}
}

// Next fills f. It returns false at the end and when Err is set.
func (r *Reader) Next(f *Frame) bool {
	if len(r.rest) == 0 {
		return false
	}
	if len(r.rest) < 3 {
		r.fail()
		return false
	}
	flags := r.rest[0]
	*f = Frame{Kind: r.rest[1], Depth: r.rest[2], Pinned: flags&flagPinned != 0, Unsampled: flags&flagUnsampled != 0}
	r.rest = r.rest[3:]
	f.ID = r.number()
	f.Timeout = time.Duration(min(r.number(), 1<<62)) //nolint:gosec // capped
	if flags&flagOnly != 0 {
		f.Only = r.number()
	}
	if flags&flagExtras != 0 {
		f.Meta, f.Aim, f.Reply = string(r.sized()), string(r.sized()), string(r.sized())
		for key := r.sized(); len(key) > 0; key = r.sized() {
			if f.Header == nil {
				f.Header = nats.Header{}
			}
			f.Header.Add(string(key), string(r.sized()))
		}
	}
	f.Body = r.sized()
	return r.Err == nil
}

func (r *Reader) fail() { r.rest, r.Err = nil, ErrMalformed }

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
