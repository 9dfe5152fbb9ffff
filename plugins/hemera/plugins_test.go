package hemera_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/hemera"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/validate"
)

func with[C, T any](plugin func(*core.Host, C) (T, error)) patchbaytest.Setup {
	return func(h *core.Host) error {
		var defaults C
		_, err := plugin(h, defaults)
		return err
	}
}

func TestStreamsAndGathersAreRefused(t *testing.T) {
	s := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	for _, h := range []*core.Host{s.Host(t, "server", bridged, service, with(requestmany.New)), s.Host(t, "client", bridged, with(requestmany.New))} {
		many, _ := requestmany.From(h)
		_, err := many.AddStream("topic:go,cmd:list", func(context.Context, *core.Request, func(any) error) error { return nil })
		require.ErrorContains(t, err, "hemera.Next")

		var errs []error
		for _, err := range many.Stream(t.Context(), "topic:go,cmd:list", nil) {
			errs = append(errs, err)
		}
		for _, err := range many.Gather(t.Context(), "topic:go,cmd:add", nil) {
			errs = append(errs, err)
		}
		require.Len(t, errs, 2)
		require.ErrorContains(t, errs[0], "hemera.Replies")
		require.ErrorIs(t, errs[1], core.ErrInvalid, "one host's answer would pass for everyone's")
	}
}

func TestDurableMessages(t *testing.T) {
	s := patchbaytest.NewServer(t)
	got := make(chan string, 10)
	s.Host(t, "reader", bridged, action("topic:natss.feed", func(_ context.Context, req *core.Request) (any, error) {
		var msg streaming.Message[string]
		err := req.Decode(&msg)
		got <- msg.Data
		return nil, err
	}))
	streams, _ := streaming.From(s.Host(t, "writer", bridged, with(streaming.New)))
	_, err := streams.Publish(t.Context(), "node", object{"cmd": "add"})
	require.ErrorContains(t, err, "would stop a Node service")

	_, subscribeErr := streams.Subscribe(t.Context(), streaming.Subscription{Subject: "feed", Forward: true})
	_, err = streams.Publish(t.Context(), "feed", "hello")
	require.NoError(t, errors.Join(subscribeErr, err))
	assert.Equal(t, "hello", receive(t, got), "a forwarded message crosses a listed topic as an act")
}

func TestEachReplyIsValidated(t *testing.T) {
	s := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	count := action("topic:go", func(ctx context.Context, req *core.Request) (any, error) {
		var in struct{ To int }
		err := req.Decode(&in)
		for n := 1; n <= in.To && err == nil; n++ {
			err = hemera.Next(ctx, n)
		}
		return nil, err
	}, validate.Reply(`{"type":"integer","maximum":2}`))
	server := s.Host(t, "server", with(validate.New), bridged, count)
	assert.Equal(t, []any{1, 2}, collect(t.Context(), server, "topic:go,to:2", 2))
	require.NoError(t, server.Stop(t.Context()))
	assert.Zero(t, server.Routes()[0].Stats().Errors, "the nil result is no reply")

	server = s.Host(t, "server", bridged, with(validate.New), count)
	assert.Equal(t, []any{1, 2, core.ErrInternal.Name}, collect(t.Context(), server, "topic:go,to:5", 3))
}
