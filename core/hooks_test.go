package core_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func hooked(hook core.Hook) setup { return func(h *core.Host) error { return h.Hook(hook) } }

func unstarted(t *testing.T, cfg core.Config, setups ...setup) *core.Host {
	t.Helper()
	cfg.Logger = patchbaytest.Logger(t)
	h, err := core.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = h.Stop(context.Background()) })
	for _, s := range setups {
		require.NoError(t, s(h))
	}
	return h
}

func TestAGuardedRouteNeedsItsPlugin(t *testing.T) {
	t.Parallel()
	guard := core.Attach(driver.Guard{Name: "auth", Needs: []string{"refund"}})
	h := unstarted(t, core.Config{}, says(general, "any", guard))
	require.ErrorContains(t, h.Driver().Check(), `needs the plugin "auth"`)
	require.ErrorContains(t, h.Start(t.Context()), `needs the plugin "auth"`)
	require.ErrorContains(t, says(general, "any", guard)(patchbaytest.Host(t)), `needs the plugin "auth"`)
}

func TestASpecialCaseInheritsAGuardInAnyProcess(t *testing.T) {
	t.Parallel()
	s, enforces := newServer(t), hooked(core.Hook{Enforces: "auth"})
	bare := s.Host(t, "de", says(german, "DE"), says(general+",country:AT", "AT", core.Attach(driver.Guard{Name: "auth", Waived: true})))
	able := s.Host(t, "fr", enforces, says(general+",country:FR", "FR"))
	tax := s.Host(t, "tax", enforces, says(general, "any", core.Attach(driver.Guard{Name: "auth", Needs: []string{"refund"}, Inherited: true})))

	_, err := ask(tax, german, nil)
	require.ErrorIs(t, err, core.ErrForbidden)
	requireAnswer(t, "AT", bare, general+",country:AT")
	guard, _ := able.Driver().Guard(able.Routes()[0], "auth")
	assert.Equal(t, []string{"refund"}, guard.Needs)
}

func TestStagesOrderMiddlewareWhateverTheListing(t *testing.T) {
	t.Parallel()
	var order []string
	notes := func(name string) core.Middleware {
		return func(next core.Handler) core.Handler {
			return func(ctx context.Context, req *core.Request) (any, error) {
				order = append(order, name)
				return next(ctx, req)
			}
		}
	}
	h := patchbaytest.Host(t, hooked(core.Hook{Stage: driver.StageAnswer, Serve: notes("cache")}), hooked(core.Hook{Serve: notes("host")}),
		hooked(core.Hook{Stage: driver.StageAuthorize, Serve: notes("auth")}), says(general, "any", core.Use(notes("route"))))
	requireAnswer(t, "any", h, general)
	assert.Equal(t, []string{"auth", "host", "route", "cache"}, order)
}

func TestAPanicInAHookFailsTheStart(t *testing.T) {
	t.Parallel()
	h := unstarted(t, core.Config{}, hooked(core.Hook{Name: "bad", Open: func(context.Context) error { panic("boom") }}))
	require.ErrorContains(t, h.Start(t.Context()), "bad: it panicked: boom")
}

func TestACheckThatPanicsOrHangsFails(t *testing.T) {
	t.Parallel()
	h, stuck := patchbaytest.Host(t), newGate()
	defer stuck.open()
	h.AddCheck("hangs", func(ctx context.Context) error { _, err := stuck.handle(ctx, nil); return err })
	h.AddCheck("panics", func(context.Context) error { panic("boom") })
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	checks := h.Health(ctx)
	require.ErrorIs(t, checks[1].Err, context.DeadlineExceeded)
	require.Error(t, checks[2].Err)
}

func TestOwnCallsAreAnsweredBeforeStartAndAfterDrain(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	h, caller := unstarted(t, core.Config{Conn: s.Connect(t)}, says(general, "any")), s.Host(t, "caller")
	requireOwnOnly := func() {
		requireAnswer(t, "any", h, general)
		_, err := ask(caller, general, nil)
		require.ErrorIs(t, err, core.ErrUnavailable)
	}
	require.NoError(t, h.Driver().Prepare(t.Context()))
	requireOwnOnly()
	require.NoError(t, h.Start(t.Context()))
	requireAnswer(t, "any", caller, general)
	require.NoError(t, h.Driver().Drain(t.Context()))
	requireOwnOnly()
}

func TestATapSeesCallsUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	h, seen := patchbaytest.Host(t, says(general, "any")), make(chan string, 10)
	remove := h.Driver().Tap(func(c driver.Call) { seen <- c.Pattern + " " + string(c.Reply.Body) })
	requireAnswer(t, "any", h, general)
	remove()
	requireAnswer(t, "any", h, general)
	assert.Equal(t, general+` "any"`, receive(t, seen))
	assert.Empty(t, seen)
}

func TestDocIsANoteOfTheRoute(t *testing.T) {
	t.Parallel()
	h := patchbaytest.Host(t, says(general, "any", core.Doc("Gives the rate."), core.Attach(driver.Note{Key: "now", Current: func() string { return "yes" }})))
	assert.Equal(t, map[string]string{driver.NoteDoc: "Gives the rate.", "now": "yes"}, h.Routes()[0].Info().Notes)
}
