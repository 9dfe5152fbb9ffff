package core

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// errorBody is an Error on the wire.
type errorBody struct {
	*Error
	Is []string `json:"is,omitempty"`
}

// maxErrorHeader is how much of an error's message its header repeats.
const maxErrorHeader = 256

// Failure returns the error that a caller gets when the route's handler returns err.
func (r *Route) Failure(err error) *Error {
	e := AsError(err)
	if e.called && isOneHop(e.Name) {
		e.Code, e.Name, e.Details = ErrDownstream.Code, ErrDownstream.Name, nil
		e.Message = ErrDownstream.Message + ": " + e.Message
	}
	e.marks = slices.Compact(slices.Sorted(slices.Values(collectMarks(nil, err))))
	e.Hops = append(slices.Clip(e.Hops), Hop{r.host.cfg.Name, r.host.id, r.pattern.String()})
	e.NotRun, e.cause = false, nil
	return e
}

// encode returns e as JSON of at most limit bytes, shedding what it must.
func (e *Error) encode(limit int) []byte {
	data, err := json.Marshal(errorBody{e, e.marks})
	if err == nil && len(data) <= limit {
		return data
	}
	short := Error{Code: e.Code, Name: clip(e.Name, 64), Message: clip(e.Message, limit/8) + " (cut short)", NotRun: e.NotRun}
	data, _ = json.Marshal(errorBody{&short, e.marks[:min(len(e.marks), limit/128)]}) // only text and numbers
	return data
}

func clip(s string, n int) string { return strings.ToValidUTF8(s[:min(len(s), max(n, 0))], "") }

func decodeError(data []byte) *Error {
	body := errorBody{Error: &Error{}}
	if codec.Unmarshal(data, &body) != nil || body.Name == "" {
		body.Error = ErrInternal.Withf("the service sent an unreadable error")
	}
	body.marks, body.called = body.Is, true
	return body.Error
}

func (e *Error) setHeaders(h nats.Header) {
	h.Set(micro.ErrorHeader, cmp.Or(strings.Join(strings.Fields(clip(e.Message, maxErrorHeader)), " "), "error"))
	h.Set(micro.ErrorCodeHeader, strconv.Itoa(e.Code))
	h.Set(wire.HeaderError, toName(e.Name))
}

// errorIn returns the error that a plain reply carries, if any.
func errorIn(msg *nats.Msg) *Error {
	if _, ours := msg.Header[wire.HeaderError]; ours {
		return decodeError(msg.Data)
	}
	code, text := msg.Header.Get(micro.ErrorCodeHeader), msg.Header.Get(micro.ErrorHeader)
	if code == "" && text == "" {
		return nil
	}
	e := serviceError(code, text, msg.Data)
	e.called = true
	return e
}

func serviceError(code, description string, data []byte) *Error {
	e := &Error{Name: NameServiceError, Message: cmp.Or(description, "error "+code)}
	var err error
	if e.Code, err = strconv.Atoi(code); err != nil {
		e.Code, e.Message = 500, strings.TrimPrefix(code+": "+description, ": ")
	}
	if json.Valid(data) {
		e.Details = slices.Clone(data)
	} else if len(data) > 0 {
		return e.WithDetails(string(data))
	}
	return e
}
