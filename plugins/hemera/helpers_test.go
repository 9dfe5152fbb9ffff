package hemera_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/hemera"
)

func TestMain(m *testing.M) {
	leaktest.Main(m)
}

const wait = 20 * time.Second

type object = map[string]any

var errStock = core.NewError(409, "OutOfStock", "no stock")

func bridged(h *core.Host) error {
	_, err := hemera.New(h, hemera.Config{Topics: []string{"go", "node", "mixed", "news", "nobody", "user.*", "natss.feed"}})
	return err
}

func action(pattern string, handle core.Handler, opts ...core.RouteOption) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := h.Add(pattern, handle, opts...)
		return err
	}
}

func listener(pattern string, into chan<- string, opts ...core.RouteOption) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := core.DefineEvent[struct{ Text string }](pattern).On(h, func(_ context.Context, e struct{ Text string }) error {
			into <- e.Text
			return nil
		}, opts...)
		return err
	}
}

// service has the same actions on the topic go as testdata/peer.js has on node.
func service(h *core.Host) error {
	type input struct {
		A, B, FailAt int
		To           json.RawMessage
	}
	for cmd, handle := range map[string]func(context.Context, input) (any, error){
		"add":   func(_ context.Context, in input) (any, error) { return in.A + in.B, nil },
		"fail":  func(context.Context, input) (any, error) { return nil, errStock.WithDetails(object{"sku": "a"}) },
		"panic": func(context.Context, input) (any, error) { panic("boom") },
		"context": func(ctx context.Context, _ input) (any, error) {
			delegate, err := hemera.DelegateFrom[object](ctx)
			return object{"meta": core.AllMeta(ctx), "delegate": delegate, "traceparent": core.RequestFrom(ctx).Header.Get("traceparent")}, err
		},
		"count": func(ctx context.Context, in input) (any, error) {
			for i := 1; i <= in.A; i++ {
				if i == in.FailAt {
					return nil, errStock
				}
				if err := hemera.Next(ctx, i); err != nil {
					return nil, err
				}
			}
			return nil, nil
		},
		"stamp": func(ctx context.Context, in input) (any, error) {
			for n := 1; n <= in.A; n++ {
				if err := hemera.SetReplyMeta(ctx, "stamp", object{"n": n}); err != nil {
					return nil, err
				} else if n == in.FailAt {
					return nil, errStock
				}
				if err := hemera.Next(ctx, n); err != nil {
					return nil, err
				}
			}
			return nil, nil
		},
		"forward": func(ctx context.Context, in input) (any, error) {
			var out core.Raw
			err := h.Act(ctx, "", in.To, &out)
			return out, err
		},
	} {
		if _, err := core.Define[input, any]("topic:go,cmd:"+cmd).Add(h, handle); err != nil {
			return err
		}
	}
	return nil
}

func act[T any](t *testing.T, ctx context.Context, h *core.Host, pattern string, in any, opts ...core.CallOption) (out T) {
	t.Helper()
	require.NoError(t, h.Act(ctx, pattern, in, &out, opts...))
	return out
}

// collect returns the replies, with the names of errors in their places.
func collect(ctx context.Context, h *core.Host, pattern string, count int, opts ...core.CallOption) (got []any) {
	b, _ := hemera.From(h)
	for n, err := range hemera.Replies[int](ctx, b, pattern, nil, count, opts...) {
		if err != nil {
			got = append(got, core.AsError(err).Name)
		} else {
			got = append(got, n)
		}
	}
	return got
}

func receive[T any](t *testing.T, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(wait):
		t.Fatal("nothing arrived")
	}
	return v
}

// checkReplyMeta expects the same of a topic's stamp action wherever it runs.
func checkReplyMeta(t *testing.T, h *core.Host, topic string) {
	t.Helper()
	ctx, pattern := core.WithMeta(t.Context(), "user", "ann"), "topic:"+topic+",cmd:stamp,a:2"
	first := map[string]string{"user": "ann", "stamp": `{"n":1}`, "hemera-json": `["stamp"]`}
	var meta map[string]string
	require.NoError(t, h.Act(ctx, pattern, nil, nil, hemera.ReplyMeta(&meta)))
	require.Equal(t, first, meta)
	require.ErrorIs(t, h.Act(ctx, pattern+",failAt:1", nil, nil, hemera.ReplyMeta(&meta)), errStock)
	require.Equal(t, first, meta)

	b, _ := hemera.From(h)
	var stamps []string
	for _, err := range hemera.Replies[int](ctx, b, pattern, nil, 2, hemera.ReplyMeta(&meta)) {
		require.NoError(t, err)
		stamps = append(stamps, meta["stamp"])
	}
	require.Equal(t, []string{`{"n":1}`, `{"n":2}`}, stamps)

	require.ErrorIs(t, h.Act(ctx, "topic:nobody", nil, nil, hemera.ReplyMeta(&meta)), core.ErrUnavailable)
	require.Nil(t, meta)
	require.ErrorContains(t, h.Act(ctx, "topic:unlisted", nil, nil, hemera.ReplyMeta(&meta)), "listed topic")
}

// expiring is a context whose deadline passes when the test cancels the one inside.
type expiring struct{ context.Context }

func (expiring) Value(any) any { return nil }

func (c expiring) Err() error {
	if c.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}
