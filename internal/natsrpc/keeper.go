package natsrpc

import (
	"time"

	"github.com/patchbay-go/patchbay/internal/clock"
)

// After a reconnect, other servers need time to learn of the host's subscriptions. So recovery is repeated at these times.
var recoveries = []time.Duration{0, 100 * time.Millisecond, 400 * time.Millisecond, 1500 * time.Millisecond}

// keeper does the transport's housekeeping.
type keeper struct {
	*Transport
	reconnects       uint64
	recoverAt        []time.Duration
	slowAt, tryAgain time.Duration
}

func (k *keeper) look() {
	now := clock.Now()
	if !k.Conn.IsConnected() {
		k.offlineAt.CompareAndSwap(0, int64(now))
	} else {
		k.offlineAt.Store(0)
		k.recover(now)
		k.repair(now)
	}
	if k.closeIdleCancels(); now >= k.slowAt {
		k.slowAt = now + 250*time.Millisecond
		k.countDropped()
		k.callersSince(0) // it forgets the silent ones
		k.replies.put(reply{errand: (*replier).tend})
	} else if k.backlogged.Load() {
		k.replies.put(reply{errand: (*replier).tend})
	}
}

// recover mends what a broken connection may have lost, in both directions.
func (k *keeper) recover(now time.Duration) {
	if n := k.Conn.Stats().Reconnects; n != k.reconnects {
		k.reconnects, k.recoverAt = n, nil
		for _, after := range recoveries {
			k.recoverAt = append(k.recoverAt, now+after)
		}
	}
	if len(k.recoverAt) > 0 && now >= k.recoverAt[0] {
		k.recoverAt = k.recoverAt[1:]
		k.inquire("", true)
		k.recoverReplies()
	}
}

// repair brings back subscriptions that the server has dropped.
func (k *keeper) repair(now time.Duration) {
	all := k.Conn.MayHaveDropped()
	if !all && now < k.tryAgain {
		return
	}
	was := k.Conn.Refused()
	k.Conn.Repair(k.life, all)
	k.tryAgain = clock.Now() + k.Heartbeat
	if err := k.Conn.Refused(); err != nil && was == nil && k.life.Err() == nil {
		k.Log.Error("the server has dropped a subscription; the host keeps trying", "error", err)
	} else if err == nil && was != nil {
		k.Log.Info("all subscriptions are back")
	}
}
