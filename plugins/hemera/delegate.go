package hemera

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
)

// delegateHeader holds the delegate as JSON. Like it, a header lasts for one hop.
const delegateHeader = "Hemera-Delegate"

// Delegate is Hemera's delegate$: an object for the called handler alone, not
// for the calls that it makes. If value is not a JSON object, the call is ErrInvalid.
func Delegate(value any) core.CallOption {
	data, err := codec.Marshal(value)
	if err != nil {
		data = []byte("null") // which send refuses
	}
	return core.Header(delegateHeader, string(data))
}

// DelegateFrom decodes the delegate of the call that a handler serves. Without one, it is zero.
func DelegateFrom[T any](ctx context.Context) (value T, _ error) {
	req := core.RequestFrom(ctx)
	if req == nil || req.Header.Get(delegateHeader) == "" {
		return value, nil
	}
	data, err := delegateOf(req.Header)
	if err != nil {
		return value, err
	}
	if err := codec.Unmarshal(data, &value); err != nil {
		return value, core.ErrInvalid.Withf("delegate: %w", err)
	}
	return value, nil
}

func delegateOf(header nats.Header) ([]byte, error) {
	data := []byte(header.Get(delegateHeader))
	if len(data) == 0 {
		return []byte("{}"), nil
	}
	if fields, _ := read[object](data); fields == nil {
		return nil, core.ErrInvalid.Withf("the delegate is not a JSON object")
	}
	return data, nil
}
