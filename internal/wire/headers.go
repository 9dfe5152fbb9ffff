package wire

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
)

// CallHeader returns the headers that carry a message on the topic subject.
func CallHeader(m *driver.Message, now time.Duration) (h nats.Header) {
	set := func(key, value string) {
		if h == nil {
			h = make(nats.Header, len(m.Header)+2)
		}
		h.Set(key, value)
	}
	if m.Unsampled {
		set("traceparent", fmt.Sprintf("00-%016x%016x-%016x-00", rand.Uint64()|1, rand.Uint64(), rand.Uint64()|1))
	}
	if len(m.Header) > 0 && h == nil {
		h = make(nats.Header, len(m.Header)+2)
	}
	maps.Copy(h, m.Header)
	event := m.Kind == driver.Event
	if !event {
		set(HeaderTimeout, strconv.FormatInt(max((m.Deadline-now).Microseconds(), 1), 10)+"us")
	}
	// The lack of a reply subject marks an event. Its code says that it is for listeners only.
	if code := kindCode(m.Kind); code != 0 && (!event || !m.Reach.Has(driver.Actions)) {
		if set(HeaderKind, strconv.Itoa(int(code))); code == namedKind {
			set(headerKindName, kindText(m.Kind))
		}
	}
	if m.Depth > 0 {
		set(HeaderDepth, strconv.Itoa(int(m.Depth)))
	}
	if m.Named > 0 {
		set(headerNamed, strconv.Itoa(int(m.Named)))
	}
	if m.Only != 0 {
		set(HeaderOnly, strconv.FormatUint(m.Only, 16))
	}
	if m.Chain != 0 {
		set(headerChain, strconv.FormatUint(m.Chain, 16))
	}
	if m.Mark != "" {
		set(headerMark, m.Mark)
	}
	if m.Meta != "" {
		set(HeaderMeta, string(m.Meta))
	}
	return h
}

// ReadCall fills m from a message on the topic subject. It leaves msg's headers as they are.
func ReadCall(m *driver.Message, msg *nats.Msg) (err error) {
	*m = driver.Message{Topic: msg.Subject, Body: msg.Data, Reply: msg.Reply, Reach: driver.Actions | driver.OtherHosts}
	var code byte
	for key, values := range msg.Header {
		switch value := msg.Header.Get(key); key {
		case HeaderMeta:
			m.Meta = driver.Meta(value)
		case headerMark:
			m.Mark = value
		case HeaderDepth:
			m.Depth, err = smallNumber(key, value)
		case headerNamed:
			m.Named, err = smallNumber(key, value)
		case HeaderKind:
			code, err = smallNumber(key, value)
		case headerKindName, HeaderSent:
		case HeaderOnly:
			m.Only, err = hexNumber(key, value)
		case headerChain:
			m.Chain, err = hexNumber(key, value)
		case HeaderTimeout:
			timeout, bad := time.ParseDuration(value)
			if m.Deadline = clock.Now() + min(timeout, clock.Forever); bad != nil || timeout <= 0 {
				err = fmt.Errorf("header %s must be a positive duration, such as 500ms", key)
			}
		default:
			if m.Header == nil {
				m.Header = nats.Header{}
			}
			m.Header[key] = values
		}
		if err != nil {
			return err
		}
	}
	switch {
	case msg.Reply == "":
		if m.Kind = driver.Event; code != 0 {
			m.Reach = driver.Listeners
		}
	case code > 1:
		m.Kind, err = readKind(code, msg.Header.Get(headerKindName))
	}
	return err
}

func hexNumber(key, value string) (uint64, error) {
	n, err := strconv.ParseUint(value, 16, 64)
	if err != nil {
		return 0, fmt.Errorf("header %s must be up to 16 hexadecimal digits", key)
	}
	return n, nil
}

func smallNumber(key, value string) (byte, error) {
	n, err := strconv.ParseUint(value, 10, 8)
	if err != nil {
		return 0, fmt.Errorf("header %s must be a number from 0 to 255", key)
	}
	return byte(n), nil
}
