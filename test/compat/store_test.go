package compat

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/patchbay-tests/compat/peer"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func TestTheReleasedStoreOpensWhole(t *testing.T) {
	s := newServer(t)
	billing := peer.Config{Name: "billing"}
	subscriptions := []streaming.Subscription{
		{Subject: "orders", MaxAttempts: 2, Backoff: time.Millisecond},
		{Subject: "mail.*", Queue: "senders", Durable: "weekly"},
		{Subject: "retries", Backoff: 3 * time.Second},
	}
	store := func(h host, subject string, texts ...string) {
		for _, text := range texts {
			require.False(t, ask[streaming.Ack](t, h, "Store", peer.Stored{Subject: subject, Text: text}).Duplicate)
		}
	}
	letters := func(t require.TestingT, h host) []streaming.DeadLetter {
		return ask[[]streaming.DeadLetter](t, h, "DeadLetters", peer.None{})
	}
	statuses := func(t require.TestingT, h host) []streaming.Status {
		return ask[[]streaming.Status](t, h, "Subscriptions", peer.None{})
	}

	old := start(t, s, released, billing)
	for _, subscription := range subscriptions {
		ask[peer.None](t, old, "Subscribe", peer.Reader{Subscription: subscription, Picky: true})
	}
	store(old, "orders", "read", "bad", "flaky")
	// This body leaves no room for a letter's headers, so it is stored apart.
	ask[streaming.Ack](t, old, "Store", peer.Stored{Subject: "orders", Text: "badly", Padding: 1<<20 - 305})
	store(old, "mail.eu", "read")
	eventually(t, func(t *assert.CollectT) { assert.Len(t, letters(t, old), 3) })
	store(old, "retries", "flaky")
	old.awaitNotes(t, "orders read 4 read 1", "mail.eu read 4 read 1", "retries flaky 5 flaky 1")
	old.do(t, "Stop")

	old = start(t, s, released, peer.Config{Name: "shop"})
	store(old, "orders", "first", "second")
	store(old, "mail.us", "third")
	oldLetters, oldStatuses := letters(t, old), statuses(t, old)
	require.Len(t, oldStatuses, len(subscriptions))
	old.do(t, "Stop")
	s.Restart()

	now := start(t, s, current, billing)
	assert.Equal(t, oldLetters, letters(t, now))
	assert.ElementsMatch(t, positions(oldStatuses), positions(statuses(t, now)))
	assert.True(t, ask[streaming.Ack](t, now, "Store", peer.Stored{Subject: "orders", Text: "first"}).Duplicate)
	assert.True(t, ask[streaming.Ack](t, now, "Store", peer.Stored{Subject: "mail.us", Text: "third"}).Duplicate)
	for _, subscription := range subscriptions {
		ask[peer.None](t, now, "Subscribe", peer.Reader{Subscription: subscription})
	}
	store(now, "orders", "new")
	assert.Equal(t, 3, ask[int](t, now, "Replay", "orders"))
	eventually(t, func(t *assert.CollectT) {
		for _, status := range statuses(t, now) {
			assert.Zero(t, status.Lag+status.Replays+status.DeadLetters, status)
		}
	})
	want := []string{
		"orders first 5 first 1", "orders second 6 second 1", "orders new 3 new 1", "mail.us third 5 third 1",
		"orders bad 3 bad 1", "orders flaky 5 flaky 1", "orders badly 1048276 badly 1",
	}
	now.awaitNotes(t, want...)
	notes := now.notes(t)
	assert.Len(t, notes, len(want)+1, "nothing that was handled comes again")
	assert.Regexp(t, `retries flaky 5 flaky [2-9]`, notes, "failed attempts still count")
	assert.Len(t, statuses(t, now), len(subscriptions))
	now.do(t, "Health")
}

// positions leaves out what changes with time while a message waits for its retry.
func positions(statuses []streaming.Status) []streaming.Status {
	for i := range statuses {
		statuses[i].InFlight, statuses[i].Redelivered = 0, 0
	}
	return statuses
}
