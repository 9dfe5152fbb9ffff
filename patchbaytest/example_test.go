package patchbaytest_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

var greet = core.Define[struct{ Name string }, string]("topic:greet")

func addGreet(host *core.Host) error {
	_, err := greet.Add(host, func(_ context.Context, in struct{ Name string }) (string, error) {
		return "Hello, " + in.Name, nil
	})
	return err
}

func TestGreet(t *testing.T) {
	server := patchbaytest.NewServer(t)
	server.Host(t, "greeter", addGreet)
	caller := server.Host(t, "caller")

	got, err := greet.Act(t.Context(), caller, struct{ Name string }{"Ann"})
	require.NoError(t, err)
	require.Equal(t, "Hello, Ann", got)
}

func TestGreetOverABadNetwork(t *testing.T) {
	server := patchbaytest.NewServer(t)
	server.Host(t, "greeter", addGreet)
	link := server.Link(t)
	link.Delay(20 * time.Millisecond)
	caller := link.Host(t, "caller")

	link.Freeze()
	err := caller.Act(t.Context(), "topic:greet", nil, nil, core.Timeout(100*time.Millisecond))
	require.ErrorIs(t, err, context.DeadlineExceeded)

	link.Heal()
	require.NoError(t, caller.Act(t.Context(), "topic:greet", nil, nil))
}
