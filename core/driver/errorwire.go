package driver

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/patchbay-go/patchbay/codec"
)

const (
	// headerError holds an error's name, and says that the body is the whole error.
	headerError = "Patchbay-Error"
	// maxErrorHeader is how much of an error's message its header repeats.
	maxErrorHeader = 256
)

// errorBody is an Error on the wire.
type errorBody struct {
	*Error
	Is  []string `json:"is,omitempty"`
	Own string   `json:"own,omitempty"`
	// App marks an application's error that has the name of a built-in one.
	App   bool      `json:"app,omitempty"`
	Micro *microErr `json:"micro,omitempty"`
}

type microErr struct {
	Code        string `json:"code"`
	Description string `json:"description"`
	Body        []byte `json:"body,omitempty"`
}

// EncodeError returns e as JSON for DecodeError. It sheds what it must to fit,
// with the headers of ErrorReply, into limit bytes.
func EncodeError(e *Error, limit int) []byte {
	limit -= 2 * maxErrorHeader
	body := errorBody{e, e.marks, e.own, !e.builtIn && isBuiltInName(e.Name), e.native}
	data, err := json.Marshal(body)
	if err == nil && len(data) <= limit {
		return data
	}
	body.Error = &Error{Code: e.Code, Name: clip(e.Name, 64), Message: clip(e.Message, limit/16) + " (cut short)", NotRun: e.NotRun}
	body.Is, body.Own, body.Micro = e.marks[:min(len(e.marks), max(limit/128, 0))], clip(e.own, limit/16), nil
	data, _ = json.Marshal(body) // only text and numbers
	return data
}

func clip(s string, n int) string { return strings.ToValidUTF8(s[:min(len(s), max(n, 0))], "") }

// DecodeError reads what EncodeError wrote, as a CallError.
func DecodeError(data []byte) *Error {
	body := errorBody{Error: &Error{}}
	if codec.Unmarshal(data, &body) != nil || body.Name == "" {
		body.Error = ErrInternal.Withf("the service sent an unreadable error")
	}
	e := body.Error
	e.marks, e.own, e.native, e.builtIn, e.called = body.Is, body.Own, body.Micro, !body.App && isBuiltInName(e.Name), true
	return e
}

// ErrorReply returns the body of the plain NATS reply for e, and adds NATS micro's
// error headers to header. An error from MicroError comes out as it was given.
func ErrorReply(e *Error, header nats.Header, limit int) []byte {
	if n := e.native; n != nil && len(n.Body)+len(n.Description) < limit {
		header.Set(micro.ErrorHeader, n.Description)
		header.Set(micro.ErrorCodeHeader, n.Code)
		return n.Body
	}
	header.Set(micro.ErrorHeader, cmp.Or(strings.Join(strings.Fields(clip(e.Message, maxErrorHeader)), " "), "error"))
	header.Set(micro.ErrorCodeHeader, strconv.Itoa(e.Code))
	header.Set(headerError, strings.Join(strings.Fields(clip(e.Name, 128)), "-"))
	return EncodeError(e, limit)
}

// ErrorIn returns the CallError that a plain reply carries in NATS micro's headers, or nil.
func ErrorIn(reply *nats.Msg) *Error {
	if _, ours := reply.Header[headerError]; ours {
		return DecodeError(reply.Data)
	}
	code, text := reply.Header.Get(micro.ErrorCodeHeader), reply.Header.Get(micro.ErrorHeader)
	if code == "" && text == "" {
		return nil
	}
	e := MicroError(code, text, reply.Data)
	e.called = true
	return e
}

// MicroError returns the ErrService for the parts of a NATS micro error.
func MicroError(code, description string, data []byte) *Error {
	e := *ErrService
	e.Message, e.native = cmp.Or(description, "error "+code), &microErr{code, description, slices.Clone(data)}
	if number, err := strconv.Atoi(code); err == nil {
		e.Code = number
	} else {
		e.Message = strings.TrimPrefix(code+": "+description, ": ")
	}
	if json.Valid(data) {
		e.Details = e.native.Body
	} else if len(data) > 0 {
		return e.WithDetails(string(data))
	}
	return &e
}
