package streaming_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func TestStopKeepsItsDeadlineBesideAnEarlierClose(t *testing.T) {
	s, closing := newWorld(t).service("a"), make(chan struct{})
	subs, result := make(chan *streaming.Sub, 1), &seen[error]{}
	subs <- s.handle(streaming.Subscription{HandlerTimeout: patience}, func(ctx context.Context, _ int) error {
		assert.NoError(t, (<-subs).Close(ctx)) // goes on in the background, with no deadline
		close(closing)
		<-ctx.Done()
		result.add(ctx.Err())
		return ctx.Err()
	})
	s.send(1, 1)
	<-closing
	ctx, cancel := context.WithTimeout(t.Context(), 10*soon)
	defer cancel()
	_ = s.host.Stop(ctx) // whichever Close came first reports the handler
	assert.ErrorIs(t, result.await(t, 1)[0], context.Canceled)
}

func TestStopEndsASubscribeThatWaitsForTheServer(t *testing.T) {
	w := newWorld(t)
	s, result := w.service("a"), make(chan error, 1)
	w.server.Stop()
	waitFor(t, "the outage", s.host.Conn().IsReconnecting)

	ctx, cancel := context.WithTimeout(t.Context(), soon)
	defer cancel()
	_, err := s.Publish(ctx, "news", 1)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, `"news"`)

	before := s.host.Conn().NumSubscriptions()
	go func() {
		_, err := s.Subscribe(t.Context(), streaming.Subscription{Subject: "news"})
		result <- err
	}()
	waitFor(t, "the set-up to begin", func() bool { return s.host.Conn().NumSubscriptions() > before })
	require.NoError(t, s.host.Stop(t.Context()))
	assert.ErrorContains(t, <-result, "the host has stopped")
}
