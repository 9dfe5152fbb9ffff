package wire

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

// CallHeader returns the headers that carry f on the topic subject.
func (f *Frame) CallHeader() nats.Header {
	if len(f.Header) == 0 && f.Timeout == 0 && f.Depth == 0 && f.Meta == "" && f.Kind == 0 && f.Only == 0 && !f.Unsampled {
		return nil
	}
	h := make(nats.Header, len(f.Header)+2)
	if f.Unsampled {
		h.Set("traceparent", fmt.Sprintf("00-%016x%016x-%016x-00", rand.Uint64()|1, rand.Uint64(), rand.Uint64()|1))
	}
	maps.Copy(h, f.Header)
	if f.Timeout > 0 {
		h.Set(HeaderTimeout, strconv.FormatInt(max(f.Timeout.Microseconds(), 1), 10)+"us")
	}
	if f.Depth > 0 {
		h.Set(HeaderDepth, strconv.Itoa(int(f.Depth)))
	}
	if f.Kind > 0 {
		h.Set(HeaderKind, strconv.Itoa(int(f.Kind)))
	}
	if f.Only != 0 {
		h.Set(HeaderOnly, strconv.FormatUint(f.Only, 16))
	}
	if f.Meta != "" {
		h.Set(HeaderMeta, f.Meta)
	}
	return h
}

// ReadCall fills f from a message on the topic subject. It leaves msg's headers as they are.
func (f *Frame) ReadCall(msg *nats.Msg) (err error) {
	*f = Frame{Body: msg.Data, Reply: msg.Reply}
	for key, values := range msg.Header {
		switch value := msg.Header.Get(key); key {
		case HeaderMeta:
			f.Meta = value
		case HeaderDepth:
			f.Depth, err = smallNumber(key, value)
		case HeaderKind:
			f.Kind, err = smallNumber(key, value)
		case HeaderOnly:
			if f.Only, err = strconv.ParseUint(value, 16, 64); err != nil {
				return fmt.Errorf("header %s must be up to 16 hexadecimal digits", key)
			}
		case HeaderTimeout:
			if f.Timeout, err = time.ParseDuration(value); err != nil || f.Timeout <= 0 {
				return fmt.Errorf("header %s must be a positive duration, such as 500ms", key)
			}
			f.Timeout = min(f.Timeout, 1<<62)
		default:
			if f.Header == nil {
				f.Header = nats.Header{}
			}
			f.Header[key] = values
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func smallNumber(key, value string) (byte, error) {
	n, err := strconv.ParseUint(value, 10, 8)
	if err != nil {
		return 0, fmt.Errorf("header %s must be a number from 0 to 255", key)
	}
	return byte(n), nil
}
