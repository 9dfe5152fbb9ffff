package core_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestADroppedSubscriptionFailsHealthAndComesBack(t *testing.T) {
	t.Parallel()
	var options *server.Options
	deny := func(subjects ...string) *server.Options {
		next := options.Clone()
		next.Users = []*server.User{{Username: "u", Password: "p", Permissions: &server.Permissions{Subscribe: &server.SubjectPermission{Deny: subjects}}}}
		return next
	}
	s := newServer(t, patchbaytest.Options(func(o *server.Options) { options = o; o.Users = deny().Users }))
	h := patchbaytest.Start(t, core.Config{Conn: s.Connect(t, nats.UserInfo("u", "p")), Heartbeat: 100 * time.Millisecond}, says(general, "any"))
	healthy := func() bool { return h.Health(t.Context())[1].Err == nil }

	require.NoError(t, s.ReloadOptions(deny("tax")))
	eventually(t, func() bool { return !healthy() })
	require.NoError(t, s.ReloadOptions(deny()))
	eventually(t, healthy)
	assert.Equal(t, `"any"`, string(request(t, h.Conn(), "tax", `{"cmd":"rate"}`).Data))
}

func TestASubjectMappingAppliesToHostsToo(t *testing.T) {
	t.Parallel()
	s := newServer(t, patchbaytest.Config(`mappings { tax: [{destination: tax, weight: 50}, {destination: canary, weight: 50}] }`))
	s.Host(t, "tax", says(general, "stable"))
	s.Host(t, "canary", says("topic:canary,cmd:rate", "canary"))
	caller := s.Host(t, "caller")
	eventuallyAnswers(t, "canary", caller, general)
	learn(t, caller, "tax")
	eventuallyAnswers(t, "canary", caller, general)
	eventuallyAnswers(t, "stable", caller, general)
}

func TestReplicasThatStartTogetherFindEachOther(t *testing.T) {
	t.Parallel()
	const n = 20
	s := newServer(t)
	hosts := make([]*core.Host, n)
	together(n, func(i int) { hosts[i] = s.Host(t, "tax", says(general, "any")) })
	for _, h := range hosts {
		eventually(t, func() bool {
			entries, err := h.Table(t.Context(), "tax")
			return err == nil && len(entries[0].Holders) == n
		})
	}
}

func TestFirstCallsToManySubjectsDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.Host(t, "users", says("topic:user.*", "found"))
	link := s.Link(t)
	caller := link.Host(t, "caller")
	link.Delay(100 * time.Millisecond) // one after another, they would outlast their deadline
	together(60, func(i int) {
		_, err := ask(caller, name("topic:user.", i), nil)
		assert.NoError(t, err)
	})
	link.Delay(0)
}

func TestAFirstCallInAnOutageDoesNotWaitBehindAnAdd(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	h := s.Host(t, "caller")
	s.Stop()
	eventually(t, h.Conn().IsReconnecting)
	before, added := h.Conn().NumSubscriptions(), make(chan error)
	go func() { added <- says(general, "any")(h) }()
	eventually(t, func() bool { return h.Conn().NumSubscriptions() > before })

	err := h.Act(t.Context(), "topic:stock", nil, nil, core.Timeout(5*time.Second))
	require.ErrorIs(t, err, core.ErrUnavailable)
	assert.True(t, core.NotRun(err))
	s.Restart()
	_ = receive(t, added) // it may have given up
}
