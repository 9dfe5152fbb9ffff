package schema

import (
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Keys of the notes that hold a route's schemas, as JSON.
const (
	NoteIn  = "patchbay.schema.in"
	NoteOut = "patchbay.schema.out"
)

// NoteErrors is the key of the note that Errors gives.
const NoteErrors = "patchbay.errors"

// MaxNote is the size of the largest derived schema that Publish shares, in
// bytes. All of a host's notes must fit in one NATS message.
const MaxNote = 32 << 10

// Of returns the schemas of a route's messages and of its results: those in its
// notes, else those of its Go types. Either is nil if the route has neither.
//
// For another process's route, pass its endpoint's metadata as Notes.
func Of(route core.RouteInfo) (in, out Schema, err error) {
	if in, err = of(route.Notes[NoteIn], route.In); err == nil {
		out, err = of(route.Notes[NoteOut], route.Out)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("route %s: %w", route.Pattern, err)
	}
	return in, out, nil
}

func of(note string, t reflect.Type) (Schema, error) {
	switch {
	case note != "":
		return Parse([]byte(note))
	case t != nil:
		return For(t)
	}
	return nil, nil
}

// publishing marks a host on which Publish has run.
type publishing struct{}

// Publish adds the schemas of the host's typed routes to their notes, where
// other processes find them through discovery. It must come before Start.
// Package app calls it. Calling it again does nothing.
func Publish(h *core.Host) error {
	if _, done := core.Decoration[publishing](h); done {
		return nil
	}
	if err := core.Decorate(h, publishing{}); err != nil {
		return err
	}
	return h.Hook(core.Hook{Route: func(route *core.Route) (notes []core.RouteOption, _ error) {
		info := route.Info()
		for key, t := range map[string]reflect.Type{NoteIn: info.In, NoteOut: info.Out} {
			if t == nil || info.Local || info.Notes[key] != "" {
				continue
			}
			text, err := noteFor(t)
			if err != nil {
				// The route works without it.
				h.Logger().Warn("schema not published", "pattern", info.Pattern, "error", err)
				continue
			}
			notes = append(notes, core.Attach(driver.Note{Key: key, Value: text}))
		}
		return notes, nil
	}})
}

func noteFor(t reflect.Type) (string, error) {
	s, err := For(t)
	if err != nil {
		return "", err
	}
	text, err := json.Marshal(s)
	if len(text) > MaxNote {
		return "", fmt.Errorf("the schema of %s has %d bytes, and the limit is %d", t, len(text), MaxNote)
	}
	return string(text), err
}

// Errors names the errors that an action can return, for documents such as the gateway's
// OpenAPI. It changes nothing about calls. Give it to Define or to Add, once.
func Errors(errs ...*core.Error) core.Option {
	list := make([]core.Error, len(errs))
	for i, e := range errs {
		list[i] = core.Error{Code: e.Code, Name: e.Name, Message: e.Message}
	}
	text, _ := json.Marshal(list) // only text and numbers
	return core.Attach(driver.Note{Key: NoteErrors, Value: string(text)})
}

// ErrorsOf returns what Errors gave a route. A note that cannot be read counts as none.
func ErrorsOf(route core.RouteInfo) (errs []core.Error) {
	if json.Unmarshal([]byte(route.Notes[NoteErrors]), &errs) != nil {
		return nil
	}
	return errs
}
