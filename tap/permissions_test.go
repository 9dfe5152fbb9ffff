package tap_test

import (
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/tap"
)

// guardedServer has the users that docs/permissions.md shows, and some with less.
func guardedServer(t *testing.T) *patchbaytest.Server {
	doc, err := os.ReadFile("../docs/permissions.md")
	require.NoError(t, err)
	sets := regexp.MustCompile("(?s)```conf\r?\n(.*?)```").FindAllSubmatch(doc, 2)
	require.Len(t, sets, 2)
	return newServer(t, patchbaytest.Config(string(sets[0][1])+string(sets[1][1])+`
		authorization { users = [
			{user: admin, password: p}
			{user: tax, password: p, permissions: $SERVICE}
			{user: least, password: p, permissions: $CALLER}
			{user: fast, password: p, permissions: $DIRECT_CALLER}
			{user: tapper, password: p, permissions: $TAPPER}
			{user: partial, password: p, permissions: {subscribe: {deny: "_PB.call.tap.tax"}}}
			{user: deaf, password: p, permissions: {subscribe: {deny: "$SRV.TAP.>"}}}
			{user: mute, password: p, permissions: {publish: {deny: "_PB.call.tap.>"}}}
		]}`))
}

// as starts a host that is named after its user, and counts its violations that concern the tap.
func as(t *testing.T, s *patchbaytest.Server, user string, setup ...patchbaytest.Setup) (*core.Host, *atomic.Int64) {
	var violations atomic.Int64
	nc := s.Connect(t, nats.UserInfo(user, "p"), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if strings.Contains(strings.ToLower(err.Error()), ".tap.") {
			violations.Add(1)
		}
	}))
	return patchbaytest.Start(t, core.Config{Name: user, Conn: nc}, setup...), &violations
}

func TestTheDocumentedPermissionsSuffice(t *testing.T) {
	s := guardedServer(t)
	tax, _ := as(t, s, "tax", action(rate, echo))
	least, violations := as(t, s, "least")
	tapper, _ := as(t, s, "tapper")
	w := open(t, tapper, tap.Filter{Pattern: "topic:tax"}, tax)
	require.NoError(t, least.Act(t.Context(), rate, nil, nil))

	assert.Equal(t, tax.ID(), w.callTo(rate).Instance)
	assert.EqualValues(t, 1, w.edge("", rate).Calls)
	require.NoError(t, tax.Conn().LastError())
	assert.Zero(t, violations.Load())
	for _, pattern := range []string{"topic:orders", "topic:>"} {
		_, err := tap.Open(t.Context(), tapper, tap.Filter{Pattern: pattern})
		require.ErrorIs(t, err, core.ErrForbidden)
	}
}

func TestATopicCanBeKeptFromATapOfEverything(t *testing.T) {
	s := guardedServer(t)
	admin, _ := as(t, s, "admin", action(rate, echo), calls(place, rate))
	partial, _ := as(t, s, "partial")
	w := open(t, partial, tap.Filter{}, admin)
	for n := range 2 {
		require.NoError(t, admin.Act(t.Context(), place, nil, nil))
		w.until(func() bool { return len(w.Calls) > n })
	}
	assert.Equal(t, []string{place, place}, []string{w.Calls[0].Route, w.Calls[1].Route})
	assert.Zero(t, w.sum("admin", rate).Calls)
}

func TestAHostThatIsDeniedTheTapServesQuietly(t *testing.T) {
	s := guardedServer(t)
	admin, _ := as(t, s, "admin", action(rate, echo))
	deaf, deafViolations := as(t, s, "deaf", action(place, echo))
	mute, muteViolations := as(t, s, "mute")
	learn(t, mute, rate)
	w := open(t, admin, tap.Filter{}, admin, mute)
	w.until(func() bool { // once it knows of the denial, it leaves the counting to the server
		require.NoError(t, mute.Act(t.Context(), rate, nil, nil))
		return w.sum("mute", rate).Calls >= 3
	})
	require.NoError(t, admin.Act(t.Context(), place, nil, nil))
	assert.Equal(t, "admin", w.callTo(place).Caller)

	assert.Equal(t, []int64{1, 1}, []int64{deafViolations.Load(), muteViolations.Load()})
	for _, h := range []*core.Host{deaf, mute} {
		assert.Equal(t, []core.Check{{Name: "host"}, {Name: "nats"}}, h.Health(t.Context()))
		assert.NoError(t, h.Flush(t.Context()))
	}
}
