package streaming_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func TestRestartsKeepOrderWhileMessagesArrive(t *testing.T) {
	t.Run("one server", func(t *testing.T) {
		w := newWorld(t)
		restartUnderTraffic(w.service("source"), w.service("a"))
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		cluster := patchbaytest.NewCluster(t)
		restartUnderTraffic(world{T: t, server: cluster[0]}.service("source"), world{T: t, server: cluster[1]}.service("a"))
	})
}

func restartUnderTraffic(source, s service) {
	const restarts, burst = 10, 50
	got, inBurst := &seen[int]{}, make(chan struct{}, restarts)
	subscribe := func() *streaming.Sub {
		return s.handle(streaming.Subscription{AckWait: time.Hour}, func(ctx context.Context, n int) error {
			if n == burst+1 {
				inBurst <- struct{}{}
			}
			return got.handle(ctx, int(streaming.DeliveryFrom(ctx).Sequence))
		})
	}
	sub, sent := subscribe(), 0
	for range restarts {
		// The subscriber catches up first, so that it is closed with a pull open.
		source.send(1, burst)
		got.await(s.T, sent+burst)
		var publisher sync.WaitGroup
		publisher.Go(func() { source.send(burst+1, 2*burst) })
		<-inBurst
		require.NoError(s, sub.Close(s.Context()))
		publisher.Wait()
		sub, sent = subscribe(), sent+2*burst
	}
	assert.Equal(s, span(1, sent), got.await(s.T, sent))
}
