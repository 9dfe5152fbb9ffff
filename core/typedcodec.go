package core

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/codec"
)

// typedCodec reads and writes one Go type. The codec needs its values on the heap, so
// a poolable value passes through a cell that is reused.
type typedCodec[T any] struct {
	cells *sync.Pool // nil for any other type
}

func codecOf[T any]() typedCodec[T] {
	t, validates := reflect.TypeFor[T](), reflect.TypeFor[validator]()
	simple := t.Kind() <= reflect.Float64 || t.Kind() == reflect.String || t.Kind() == reflect.Struct
	// A Validate method with a value receiver gets a copy.
	if !simple || !poolable(t) || reflect.PointerTo(t).Implements(validates) && !t.Implements(validates) {
		return typedCodec[T]{}
	}
	return typedCodec[T]{&sync.Pool{New: func() any { return new(T) }}}
}

var ownMethods = []reflect.Type{
	reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.Unmarshaler](),
	reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[encoding.TextUnmarshaler](),
}

// poolable reports whether no method sees a value's address, which it could keep.
func poolable(t reflect.Type) bool {
	switch {
	case t == reflect.TypeFor[time.Time]():
	case slices.ContainsFunc(ownMethods, reflect.PointerTo(t).Implements):
		return false
	case t.Kind() == reflect.Array:
		return poolable(t.Elem())
	case t.Kind() == reflect.Struct:
		for f := range t.Fields() {
			if !poolable(f.Type) {
				return false
			}
		}
	}
	return true
}

func (f typedCodec[T]) take() *T {
	if f.cells == nil {
		return new(T)
	}
	cell, _ := f.cells.Get().(*T)
	return cell
}

func (f typedCodec[T]) recycle(cell *T) {
	if f.cells != nil {
		var zero T
		*cell = zero
		f.cells.Put(cell)
	}
}

// box returns what to encode for v, and the cell to recycle afterwards.
func (f typedCodec[T]) box(v T) (any, *T) {
	if f.cells == nil {
		return v, nil
	}
	cell := f.take()
	*cell = v
	return cell, cell
}

// result is what a typed handler gives its middleware: v, or its JSON if none of that reads it.
func (f typedCodec[T]) result(req *Request, v T) any {
	if c := req.call; f.cells != nil && c != nil && c.req.Route.blind {
		boxed, cell := f.box(v)
		buffer, err := codec.Encode(boxed)
		if f.recycle(cell); err == nil {
			return (*encoded)(buffer)
		}
	}
	return v
}

func (f typedCodec[T]) input(req *Request) (T, error) {
	cell := f.take()
	defer f.recycle(cell)
	err := req.Decode(cell)
	return *cell, err
}

func (f typedCodec[T]) reply(body []byte) (T, error) {
	cell := f.take()
	defer f.recycle(cell)
	err := decodeInto(body, cell)
	return *cell, err
}
