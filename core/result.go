package core

import (
	"slices"

	"github.com/patchbay-go/patchbay/codec"
)

// encoded is a result that its typed handler has encoded.
type encoded codec.Buffer

// encode returns a result's bytes, which last until c.buffer is released.
func (c *call) encode(result any) (_ []byte, err error) {
	switch result := result.(type) {
	case Raw:
		return result, nil
	case *encoded:
		c.buffer = (*codec.Buffer)(result)
	default:
		if c.buffer, err = codec.Encode(result); err != nil {
			return nil, err
		}
	}
	return c.buffer.Bytes(), nil
}

// detach returns body in memory that its receiver may keep.
func (c *call) detach(body []byte) []byte {
	if c.buffer != nil {
		body = slices.Clone(body)
		c.buffer.Release()
	}
	return body
}
