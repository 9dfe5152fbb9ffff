package hemera

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Error is an error with JavaScript properties that core.Error has no field
// for, such as a code that is a string. Errors from Node come as one, for
// errors.As, and a handler can return one. Only Node sees its properties:
// other Patchbay hosts get Err alone.
type Error struct {
	Err        *core.Error
	Properties map[string]json.RawMessage
}

// Error returns the message.
func (e *Error) Error() string { return e.Err.Error() }

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// counterparts pairs Hemera's error names with Patchbay's.
var counterparts = map[string]*core.Error{
	"Error":             driver.ErrHandler,
	"TimeoutError":      driver.ErrDeadlineExceeded,
	"PatternNotFound":   core.ErrNotFound,
	"MaxRecursionError": core.ErrLoop,
	"ProcessLoadError":  core.ErrOverloaded,
	"ValidationError":   core.ErrInvalid,
}

// turnsAway reports whether Hemera gives an error only before any handler runs.
func turnsAway(name string) bool { return name == "PatternNotFound" || name == "ProcessLoadError" }

// refusals describe only the call that got them. Node passes them on unchanged.
var refusals = []*core.Error{core.ErrInvalid, core.ErrForbidden, core.ErrNotFound, core.ErrTooLarge, core.ErrOverloaded, core.ErrUnavailable}

// builtIns keep their identity on the way through Node, where builtInKey tells them from an application's errors of the same name.
var builtIns = append([]*core.Error{core.ErrInternal, core.ErrDownstream, driver.ErrService, driver.ErrCanceled}, refusals...)

const builtInKey = "patchbay"

// hop is an entry of an error's hops. Instance marks it as Patchbay's.
type hop struct {
	App      string `json:"app"`
	Service  string `json:"service,omitempty"`
	Method   string `json:"method,omitempty"`
	Instance string `json:"instance,omitempty"`
}

func readError(data []byte) *Error {
	props, ok := read[object](data)
	if !ok {
		return &Error{Err: core.AsError(errors.New(cmp.Or(text(data), "error")))}
	}
	name := cmp.Or(text(props["name"]), "Error")
	e := core.NewError(500, name, "")
	if ours := counterparts[name]; ours != nil {
		*e = *ours
	} else if i := slices.IndexFunc(builtIns, func(ours *core.Error) bool { return ours.Name == name }); i >= 0 && truthy(props[builtInKey]) {
		*e = *builtIns[i]
	}
	e.Message, e.Details = cmp.Or(text(props["message"]), name), props["details"]
	for _, key := range []string{"statusCode", "code"} {
		if code, _ := read[int](props[key]); code >= 400 && code < 600 {
			e.Code = code
		}
	}
	hops, _ := read[[]hop](props["hops"])
	for _, h := range hops {
		if h.Instance == "" {
			h.Method = "topic:" + h.Service // Node's method lists the payload's values
		}
		e.Hops = append(e.Hops, core.Hop{Service: h.App, Instance: h.Instance, Pattern: h.Method})
	}
	switch {
	case len(hops) <= 1:
		e.NotRun = turnsAway(name) || truthy(props["notRun"])
	case slices.ContainsFunc(refusals, e.Same):
		passed := e.Hops
		e, props = core.ErrDownstream.Withf("%s", e.Message), nil
		e.Hops = passed
	}
	// The stack and the pattern, too, can hold the payload's values.
	for _, key := range []string{"name", "message", "details", "hops", "notRun", builtInKey, "stack", "pattern"} {
		delete(props, key)
	}
	return &Error{e, props}
}

// writeError returns e as Node reads it. If the handler's own error is known, its properties are added.
func (b *Bridge) writeError(e *core.Error, original error, topic string) json.RawMessage {
	props := object{"code": encode(e.Code)}
	if with, ok := errors.AsType[*Error](original); ok && with.Err.Name == e.Name {
		maps.Copy(props, with.Properties)
	}
	name := e.Name
	for theirs, ours := range counterparts {
		if ours.Same(e) && (e.NotRun || !turnsAway(theirs)) {
			name = theirs
		}
	}
	var hops []hop
	for _, h := range e.Hops {
		hops = append(hops, hop{h.Service, topicOf(h.Pattern), h.Pattern, h.Instance})
	}
	if len(hops) == 0 {
		hops = []hop{{b.host.Name(), topic, "topic:" + topic, b.host.ID()}} // so that passing it on shows
	}
	props["name"], props["message"], props["hops"] = encode(name), encode(e.Message), encode(hops)
	props["details"], props["notRun"] = e.Details, nil
	if name == e.Name && slices.ContainsFunc(builtIns, e.Same) {
		props[builtInKey] = encode(true)
	}
	if e.NotRun {
		props["notRun"] = encode(true)
	}
	maps.DeleteFunc(props, func(_ string, value json.RawMessage) bool { return !json.Valid(value) })
	return encode(props)
}

// topicOf returns a pattern's topic, or "" if it is not one.
func topicOf(pattern string) string {
	if _, fields, err := driver.ParsePattern(pattern); err == nil {
		return text(fields[0].Value)
	}
	return ""
}
