package feed

import (
	"errors"
	"strconv"
	"strings"
)

// Position is a place in a stream. Its text is an event's ID.
type Position struct {
	// Epoch tells a stream from an earlier one with the same subjects. It is 0 while there is none.
	Epoch    uint64
	Sequence uint64
}

// Append adds the position's text to text.
func (p Position) Append(text []byte) []byte {
	return strconv.AppendUint(append(strconv.AppendUint(text, p.Epoch, 36), '-'), p.Sequence, 10)
}

// ParsePosition reads what Append wrote.
func ParsePosition(text string) (p Position, ok bool) {
	epoch, sequence, _ := strings.Cut(text, "-")
	var epochErr, sequenceErr error
	p.Epoch, epochErr = strconv.ParseUint(epoch, 36, 64)
	p.Sequence, sequenceErr = strconv.ParseUint(sequence, 10, 63)
	return p, errors.Join(epochErr, sequenceErr) == nil
}
