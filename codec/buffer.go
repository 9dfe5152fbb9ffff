package codec

import (
	"bytes"
	"sync"

	json "github.com/goccy/go-json"
)

// maxReused keeps a rare huge value from staying in memory.
const maxReused = 1 << 20

// Buffer holds JSON in memory that is used again, for bytes that are about to be copied anyway.
type Buffer struct {
	data    bytes.Buffer
	encoder *json.Encoder
}

var buffers = sync.Pool{New: func() any {
	b := &Buffer{}
	b.encoder = json.NewEncoder(&b.data)
	return b
}}

// Encode is Marshal into a Buffer.
func Encode(v any) (*Buffer, error) {
	b, _ := buffers.Get().(*Buffer)
	if err := b.encoder.Encode(v); err != nil {
		return nil, err
	}
	b.data.Truncate(b.data.Len() - len("\n"))
	return b, nil
}

// Bytes returns the JSON. It is valid until Release.
func (b *Buffer) Bytes() []byte { return b.data.Bytes() }

// Release ends the use of b, which may be nil. Without it, b is ordinary garbage.
func (b *Buffer) Release() {
	if b != nil && b.data.Cap() <= maxReused {
		b.data.Reset()
		buffers.Put(b)
	}
}
