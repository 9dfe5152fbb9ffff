// Package streamingtest gives a test a host with durable streaming, on a real NATS server of its own.
package streamingtest

import (
	"slices"
	"testing"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

// patience is how long Settle waits.
const patience = time.Minute

// Host returns a started host of the service "test", with the streaming plugin and
// then what setup adds. The host and its server stop when the test ends.
func Host(t testing.TB, setup ...patchbaytest.Setup) *core.Host {
	t.Helper()
	return patchbaytest.NewServer(t).Host(t, "test", append([]patchbaytest.Setup{Plugin(streaming.Config{})}, setup...)...)
}

// Plugin adds the streaming plugin, for a test that needs other settings or several hosts on one server.
func Plugin(cfg streaming.Config) patchbaytest.Setup {
	return func(host *core.Host) error {
		_, err := streaming.New(host, cfg)
		return err
	}
}

// Settle waits until every subscription on the host's server has handled its
// messages or made them dead letters. It does not wait for pending timers.
func Settle(t testing.TB, host *core.Host) {
	t.Helper()
	streams := pluginOf(t, host)
	// The server counts a message as lag a moment after storing it, so one look is not enough.
	for quiet, end := 0, time.Now().Add(patience); quiet < 4; quiet++ {
		time.Sleep(10 * time.Millisecond)
		list, err := streams.Subscriptions(t.Context())
		if err != nil {
			t.Fatalf("listing the subscriptions: %v", err)
		}
		if i := slices.IndexFunc(list, func(s streaming.Status) bool { return s.Lag+s.Replays > 0 }); i >= 0 {
			if quiet = -1; time.Now().After(end) {
				t.Fatalf("group %s has not handled %d messages of %s", list[i].Group, list[i].Lag+list[i].Replays, list[i].Subject)
			}
		}
	}
}

// DeadLetters returns the dead letters on the host's server, the oldest first.
func DeadLetters(t testing.TB, host *core.Host) (letters []streaming.DeadLetter) {
	t.Helper()
	for letter, err := range pluginOf(t, host).DeadLetters(t.Context(), streaming.Filter{}) {
		if err != nil {
			t.Fatalf("listing the dead letters: %v", err)
		}
		letters = append(letters, letter)
	}
	return letters
}

func pluginOf(t testing.TB, host *core.Host) *streaming.Streams {
	t.Helper()
	streams, ok := streaming.From(host)
	if !ok {
		t.Fatalf("the host of %q lacks the streaming plugin", host.Name())
	}
	return streams
}
