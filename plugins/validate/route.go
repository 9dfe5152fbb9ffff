package validate

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/schema"
)

type (
	requestSchema string
	replySchema   string
	skipped       struct{}
)

// Request gives a route the JSON Schema of its messages, in place of its Go
// type's. A host without the plugin refuses to serve the route.
func Request(jsonSchema string) core.Option {
	return core.Attach(requestSchema(jsonSchema), needsPlugin)
}

// Reply gives a route the JSON Schema of its replies, which are then checked
// whatever Config.Replies says. A host without the plugin refuses to serve the route.
func Reply(jsonSchema string) core.Option { return core.Attach(replySchema(jsonSchema), needsPlugin) }

var needsPlugin = driver.Guard{Name: "validate"}

// Skip derives no schema from a route's Go types.
func Skip() core.Option { return core.Attach(skipped{}) }

// checkers are a route's schemas. Either may be nil.
type checkers struct{ request, reply *checker }

func (v *Validator) guard(route *core.Route) (opts []core.RouteOption, err error) {
	info := route.Info()
	given := v.files[info.Pattern]
	if text, ok := core.Attached[requestSchema](route); ok && given.request == nil {
		if given.request, err = compileText([]byte(text)); err != nil {
			return nil, fmt.Errorf("request schema: %w", err)
		}
	}
	if text, ok := core.Attached[replySchema](route); ok && given.reply == nil {
		if given.reply, err = compileText([]byte(text)); err != nil {
			return nil, fmt.Errorf("reply schema: %w", err)
		}
	}
	// Descriptions of the route should show what is enforced.
	for key, c := range map[string]*checker{schema.NoteIn: given.request, schema.NoteOut: given.reply} {
		if c != nil {
			opts = append(opts, core.Attach(driver.Note{Key: key, Value: c.text}))
		}
	}

	format := info.Notes["patchbay.stream"]
	if format == "bytes" && given.reply != nil {
		return nil, errors.New("a stream of bytes cannot be checked against a reply schema")
	}
	request, reply := given.request, given.reply
	if _, skip := core.Attached[skipped](route); !skip && !v.cfg.GivenOnly {
		if request == nil {
			request, err = derive(info.In)
		}
		if err == nil && reply == nil && v.cfg.Replies && format != "bytes" {
			reply, err = derive(info.Out)
		}
		if err != nil {
			return nil, fmt.Errorf("%w; give the route a schema, or validate.Skip", err)
		}
	}
	if request != nil {
		_, fields, err := driver.ParsePattern(info.Pattern)
		if err != nil {
			return nil, err
		}
		if info.Notes["patchbay.durable.subject"] != "" {
			fields = nil // a stored message comes as it was published
		}
		opts = append(opts, core.Use(checkRequests(request, request.fieldsOf(fields))))
	}
	if reply != nil && !info.Listener {
		opts = append(opts, core.Use(v.checkReplies(reply, format != "")))
	}
	return opts, nil
}

// derive returns nil if there is nothing to check.
func derive(t reflect.Type) (*checker, error) {
	s, err := schema.For(t)
	if err != nil || len(s) == 0 {
		return nil, err
	}
	return compile(s)
}

func checkRequests(c *checker, fields patternFields) core.Middleware {
	return func(next core.Handler) core.Handler {
		return func(ctx context.Context, req *core.Request) (any, error) {
			body := req.Body
			if len(body) == 0 {
				body = []byte("{}")
			}
			if problems := c.check(body, fields, req.Topic); len(problems) > 0 {
				return nil, describe(core.ErrInvalid, "", problems)
			}
			return next(ctx, req)
		}
	}
}

// checkReplies checks what a handler returns, and each chunk that it sends before.
func (v *Validator) checkReplies(c *checker, streamed bool) core.Middleware {
	return func(next core.Handler) core.Handler {
		return func(ctx context.Context, req *core.Request) (any, error) {
			if req.Kind == core.KindEvent {
				return next(ctx, req)
			}
			var chunked atomic.Bool
			result, err := next(driver.WithChunkCheck(ctx, func(chunk []byte) error {
				err := v.checkReply(c, req, chunk)
				if err == nil {
					chunked.Store(true)
				}
				return err
			}), req)
			// What a stream returns is its protocol's summary.
			if err != nil || streamed || req.Kind == core.KindDurable && result == nil {
				return result, err
			}
			body, raw := result.(core.Raw)
			if !raw {
				if body, err = codec.Marshal(result); err != nil {
					return result, nil // the host fails in the same way, and reports it
				}
			}
			if chunked.Load() && (len(body) == 0 || string(body) == "null") {
				return result, nil // there is no further reply
			}
			if err := v.checkReply(c, req, body); err != nil {
				return nil, err
			}
			return result, nil
		}
	}
}

func (v *Validator) checkReply(c *checker, req *core.Request, body []byte) error {
	problems := c.check(body, patternFields{}, "")
	if len(problems) == 0 {
		return nil
	}
	failure := describe(core.ErrInternal, "the reply does not fit its schema: ", problems)
	v.host.Logger().Error("reply refused", "pattern", req.Pattern, "error", failure)
	return failure
}
