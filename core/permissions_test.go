package core_test

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func as(t *testing.T, s *patchbaytest.Server, user string, setups ...setup) *core.Host {
	return patchbaytest.Start(t, core.Config{Name: user, Conn: s.Connect(t, nats.UserInfo(user, "p"))}, setups...)
}

// documentedServer has the users that docs/permissions.md shows, and an admin.
func documentedServer(t *testing.T) *patchbaytest.Server {
	doc, err := os.ReadFile("../docs/permissions.md")
	require.NoError(t, err)
	sets := regexp.MustCompile("(?s)```conf\n(.*?)```").FindSubmatch(doc)
	require.NotNil(t, sets)
	service := string(regexp.MustCompile(`(?s)SERVICE = .*?\n}`).Find(sets[1]))
	second := strings.NewReplacer("SERVICE", "SECOND", "who.tax.>", "who.tax-de.>").Replace(service)
	return patchbaytest.NewServer(t, patchbaytest.Config(string(sets[1])+second+`
		authorization { users = [
			{user: admin, password: p}
			{user: tax, password: p, permissions: $SERVICE}
			{user: tax-de, password: p, permissions: $SECOND}
			{user: least, password: p, permissions: $CALLER}
			{user: fast, password: p, permissions: $DIRECT_CALLER}
		]}`))
}

func TestTheDocumentedPermissionsSuffice(t *testing.T) {
	t.Parallel()
	s := documentedServer(t)
	tax, de := as(t, s, "tax", says(general, "any")), as(t, s, "tax-de", says(german, "DE"))
	least, fast := as(t, s, "least"), as(t, s, "fast")
	learn(t, fast, "tax")
	requireSpecialCase(t, least.Conn(), tax, de, least, fast)
	require.NoError(t, de.Stop(t.Context()))
	requireReserved(t, tax, least, fast)
	assert.NoError(t, tax.Conn().LastError())
	assert.NoError(t, de.Conn().LastError())
	require.ErrorContains(t, fast.Retire(t.Context(), german), "_PB.tell.all.tax")
}

func TestDenialsAreNamed(t *testing.T) {
	t.Parallel()
	s := documentedServer(t)
	admin := as(t, s, "admin", says("topic:secret", "secret"), says(general, `any`))
	_, err := as(t, s, "tax").Add("topic:secret", returns(""))
	require.ErrorIs(t, err, core.ErrForbidden)
	require.ErrorContains(t, err, "secret")

	h, err := core.New(core.Config{Conn: s.Connect(t, nats.UserInfo("least", "p"))})
	require.NoError(t, err)
	_, err = h.On("topic:secret", func(context.Context, *core.Request) error { return nil })
	require.NoError(t, err)
	require.ErrorContains(t, h.Start(t.Context()), `deny subscribing to "secret"`)
	assert.Zero(t, h.Conn().NumSubscriptions())

	for _, user := range []string{"least", "fast"} {
		caller := as(t, s, user)
		together(8, func(i int) {
			_, err := ask(caller, name("topic:secret", i), nil)
			assert.ErrorIs(t, err, core.ErrForbidden)
			assert.ErrorContains(t, err, name("secret", i))
			assert.True(t, core.NotRun(err))
		})
		require.NoError(t, caller.Publish(t.Context(), "topic:secret", nil))
		require.ErrorIs(t, caller.Flush(t.Context()), core.ErrForbidden)

		// No allowed subject leads to the denied topic: by its address, its body or its reply subject.
		require.ErrorIs(t, caller.Act(t.Context(), "topic:secret", nil, nil, core.To(admin.ID())), core.ErrForbidden)
		nc, body := caller.Conn(), `{"topic":"secret"}`
		assert.Equal(t, "404", request(t, nc, "tax", body).Header.Get("Nats-Service-Error-Code"))
		for _, subject := range []string{"tax", "_PB.ask.all.tax", "_PB.call." + admin.ID() + ".tax"} {
			require.NoError(t, nc.PublishRequest(subject, "secret", []byte(`{"op":"ask","host":"x","service":"x","topic":"tax"}`)))
			require.NoError(t, nc.PublishRequest(subject, nats.NewInbox(), append([]byte{1, 0, 0, 0, 1, 0, byte(len(body))}, body...)))
		}
		requireAnswer(t, "any", caller, general)
	}
	require.NoError(t, admin.Stop(t.Context()))
	assert.Zero(t, admin.Routes()[0].Stats().Calls)
}

func TestADenialIsNamedAfterManyAllowedSubjects(t *testing.T) {
	t.Parallel()
	s := newServer(t, patchbaytest.Config(`authorization { users = [
		{user: caller, password: p, permissions: {publish: {deny: secret}}}
	]}`))
	caller := as(t, s, "caller")
	for i := range 100 { // more than wait for the server's verdict
		_, err := ask(caller, name("topic:nobody", i), nil)
		require.ErrorIs(t, err, core.ErrUnavailable)
	}
	_, err := ask(caller, "topic:secret", nil)
	require.ErrorIs(t, err, core.ErrForbidden)
	assert.ErrorContains(t, err, "secret")
}

func TestAnExportOfOnlyTheTopicSubject(t *testing.T) {
	t.Parallel()
	s := newServer(t, patchbaytest.Config(`accounts {
		A { users = [{user: tax, password: p}, {user: tax-de, password: p}], exports = [{service: tax}] }
		B { users = [{user: caller, password: p}], imports = [{service: {account: A, subject: tax}}] }
	}`))
	as(t, s, "tax", says(general, "any"))
	de := as(t, s, "tax-de", says(german, "DE"))
	caller := as(t, s, "caller")
	requireSpecialCase(t, caller.Conn(), caller)
	require.NoError(t, de.Stop(t.Context()))
	requireReserved(t, caller)
}
