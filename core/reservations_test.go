package core_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func stop(t *testing.T, hosts ...*core.Host) {
	t.Helper()
	for _, h := range hosts {
		require.NoError(t, h.Stop(t.Context()))
	}
}

func TestAStoredReservationOutlivesEveryHostAndTheServer(t *testing.T) {
	t.Parallel()
	for _, special := range []string{german, "topic:*,cmd:rate,country:DE"} {
		s := patchbaytest.NewServer(t)
		stop(t, s.Host(t, "tax-de", says(special, "DE")))
		s.Restart()
		entries, err := s.Host(t, "operator").Table(t.Context(), ">")
		require.NoError(t, err)
		require.Len(t, entries, 1)
		tax := s.Host(t, "tax", says(general, "any"))
		requireReserved(t, tax)
		_, err = ask(tax, german, nil)
		require.ErrorContains(t, err, "routes retire")

		require.NoError(t, tax.Retire(t.Context(), special))
		stop(t, tax)
		requireAnswer(t, "any", s.Host(t, "tax", says(general, "any")), german)
	}
}

func TestMoreStoredReservationsThanOneQueryReturns(t *testing.T) {
	t.Parallel()
	const routes = 1100
	s, setups := patchbaytest.NewServer(t), []setup{says("topic:other", "")}
	for i := range routes {
		setups = append(setups, says(name("topic:tax,n:", i), ""))
	}
	many := s.Host(t, "many", setups...)
	js, err := s.Connect(t).JetStream()
	require.NoError(t, err)
	eventually(t, func() bool {
		info, err := js.StreamInfo("KV_PATCHBAY_ROUTES")
		return err == nil && info.State.Msgs == routes+1
	})
	stop(t, many)
	entries, err := s.Host(t, "tax", says(general, "any")).Table(t.Context(), "tax")
	require.NoError(t, err)
	assert.Len(t, entries, routes+1)
}

func TestAHostWithoutPermissionForTheStoreStillServes(t *testing.T) {
	t.Parallel()
	for _, denied := range []string{"$JS.>", "$KV.>"} {
		s := patchbaytest.NewServer(t, patchbaytest.Config(`authorization { users = [{user: u, password: p, permissions: {publish: {deny: "`+denied+`"}}}]}`))
		var log logs
		h := patchbaytest.Start(t, core.Config{Conn: s.Connect(t, nats.UserInfo("u", "p")), Logger: log.logger()}, says(general, "any"))
		requireAnswer(t, "any", h, general)
		assert.Contains(t, log.String(), "reservations are not stored")
	}
}

func TestACallerAloneRemembersAReservation(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	de, caller := s.Host(t, "tax-de", says(german, "DE")), s.Host(t, "caller")
	learn(t, caller, "tax")
	stop(t, de)
	tax := s.Host(t, "tax", says(general, "any"))
	requireReserved(t, caller, tax)
}

func TestAHostThatMissedARetirementDoesNotUndoIt(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	link := s.Link(t)
	near, far := s.Host(t, "tax", says(general, "any")), link.Host(t, "tax", says(general, "any"))
	stop(t, s.Host(t, "tax-de", says(german, "DE")))
	link.Cut()
	require.NoError(t, near.Retire(t.Context(), german))
	link.Heal()
	eventuallyAnswers(t, "any", far, german)
	requireAnswer(t, "any", near, german)
}

func TestAGeneralServiceWaitsForAPausedSpecialOne(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	link := s.Link(t)
	link.Host(t, "tax-de", says(german, "DE"))
	link.Freeze()
	time.AfterFunc(2500*time.Millisecond, link.Heal)
	requireAnswer(t, "DE", s.Host(t, "tax", says(general, "any")), german)
}

func TestARouteAddedAfterStartStaysReservedDuringARestart(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	tax, de := s.Host(t, "tax", says(general, "any")), s.Host(t, "tax-de")
	require.NoError(t, says(german, "DE")(de))
	stop(t, de)
	de = s.Host(t, "tax-de")
	requireReserved(t, tax)
	require.NoError(t, says(german, "DE")(de))
	requireAnswer(t, "DE", tax, german)
}

func TestAFailedStartLeavesTheReservationsAsTheyWere(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	fail := func() {
		h, err := core.New(core.Config{Name: "tax-de", Conn: s.Connect(t), Logger: patchbaytest.Logger(t)})
		require.NoError(t, err)
		require.NoError(t, says(german, "DE")(h))
		require.NoError(t, h.Hook(core.Hook{Open: func(context.Context) error { return errors.New("port in use") }}))
		require.ErrorContains(t, h.Start(t.Context()), "port in use")
	}
	fail()
	tax := s.Host(t, "tax", says(general, "any"))
	requireAnswer(t, "any", tax, german)
	stop(t, s.Host(t, "tax-de", says(german, "DE")))
	fail()
	requireReserved(t, tax)
}
