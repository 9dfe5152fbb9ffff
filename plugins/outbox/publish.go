package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"reflect"

	"github.com/nats-io/nuid"
	"go.opentelemetry.io/otel/propagation"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

// Tx is a *sql.Tx, a type that embeds one, or a pgx.Tx. The two have no method in common.
type Tx any

// HeaderKey is the header of a stored event that holds its Key, escaped as in a URL's query, or "-".
const HeaderKey = "Outbox-Key"

const (
	noKey    = "-"
	maxKey   = 255
	idPrefix = "outbox-"
	// ownHeaders is room for the headers of an event's ID and key.
	ownHeaders = 1200
	// maxMeta leaves room within the 60 KiB that a stored message has for its headers.
	maxMeta = 32 << 10
)

// PublishOption changes one Publish.
type PublishOption func(*row)

// Key says whose event it is, such as an order's ID. Events with one key keep the order of their
// commits, and do not wait for those of other keys. All events without a key share one order.
// On PostgreSQL, a transaction waits in Publish while another has published with its key.
func Key(key string) PublishOption { return func(r *row) { r.key = key } }

// row is an event in the outbox.
type row struct {
	seq              int64
	id, subject, key string
	context          string // a callContext as JSON
	body             []byte
}

// callContext is what travels from the context of Publish to the handler's.
type callContext struct {
	Trace propagation.MapCarrier `json:"trace,omitempty"`
	Meta  driver.Meta            `json:"meta,omitempty"`
}

func contextOf(ctx context.Context) callContext {
	c := callContext{Trace: propagation.MapCarrier{}, Meta: driver.NewMeta(core.AllMeta(ctx)).Without(core.MetaAuthorization)}
	tracing := propagation.TraceContext{}
	tracing.Inject(ctx, c.Trace)
	if req := core.RequestFrom(ctx); len(c.Trace) == 0 && req != nil { // a host without telemetry passes a trace on
		for _, name := range tracing.Fields() {
			c.Trace.Set(name, req.Header.Get(name))
		}
		ctx = tracing.Extract(ctx, c.Trace) // it refuses what is malformed
		clear(c.Trace)
		tracing.Inject(ctx, c.Trace)
	}
	return c
}

// Publish writes an event within a transaction on the box's database. It is stored in
// its stream once the transaction commits, and never if that rolls back. The context's
// trace and metadata go with it, except the caller's token.
func Publish[T any](ctx context.Context, box *Box, tx Tx, event *streaming.Event[T], value T, opts ...PublishOption) error {
	r := row{id: idPrefix + nuid.Next(), subject: event.Subject()}
	for _, opt := range opts {
		opt(&r)
	}
	if err := box.complete(ctx, &r, value); err != nil {
		return driver.CallError(err)
	}
	insert := box.sql.insertKeyed
	if r.key == noKey {
		insert = box.sql.insert
	}
	if err := exec(ctx, tx, insert, r.id, r.subject, r.key, r.context, r.body); err != nil {
		return fmt.Errorf("writing to the outbox: %w", err)
	}
	box.relay.expect()
	return nil
}

// complete encodes an event. It refuses one that could never be stored, since that would hold up its key.
func (b *Box) complete(ctx context.Context, r *row, value any) (err error) {
	if len(r.key) > maxKey {
		return core.ErrInvalid.Withf("the key has %d bytes, and the limit is %d", len(r.key), maxKey)
	}
	if r.key = url.QueryEscape(r.key); r.key == noKey {
		r.key = "%2D" // the same text, which must not pass for no key
	}
	r.key = cmp.Or(r.key, noKey)
	if raw, ok := value.(core.Raw); ok {
		r.body = raw
	} else if r.body, err = codec.Marshal(value); err != nil {
		return core.ErrInvalid.Withf("the payload cannot be encoded: %w", err)
	}
	c := contextOf(ctx)
	if len(c.Meta) > maxMeta {
		return core.ErrTooLarge.Withf("the metadata has %d bytes, and the limit is %d", len(c.Meta), maxMeta)
	}
	text, _ := codec.Marshal(c) // only text
	r.context = string(text)
	return b.streams.Check(r.subject, len(r.body)+len(r.context)+ownHeaders)
}

// exec runs a statement in a transaction of database/sql or of pgx, without linking pgx.
func exec(ctx context.Context, tx Tx, query string, args ...any) error {
	if value := reflect.ValueOf(tx); value.Kind() == reflect.Pointer && value.IsNil() {
		tx = nil
	}
	switch tx := tx.(type) {
	case interface {
		ExecContext(context.Context, string, ...any) (sql.Result, error)
		Commit() error
	}:
		_, err := tx.ExecContext(ctx, query, args...)
		return err
	case interface{ Commit(context.Context) error }:
		in := []reflect.Value{reflect.ValueOf(&ctx).Elem(), reflect.ValueOf(query), reflect.ValueOf(args)}
		if method := reflect.ValueOf(tx).MethodByName("Exec"); method.IsValid() && isExec(method.Type(), in) {
			err, _ := reflect.TypeAssert[error](method.CallSlice(in)[1])
			return err
		}
	}
	return driver.Refuse(core.ErrInvalid, "%T is not a transaction of database/sql or pgx", tx)
}

func isExec(method reflect.Type, in []reflect.Value) bool {
	fits := method.IsVariadic() && method.NumIn() == len(in) && method.NumOut() == 2 && method.Out(1) == reflect.TypeFor[error]()
	for i, arg := range in {
		fits = fits && method.In(i) == arg.Type()
	}
	return fits
}
