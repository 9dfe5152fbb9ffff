package compat

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/patchbay-tests/compat/peer"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

const specialRate = "topic:tax,cmd:rate,country:DE"

var (
	generalService = peer.Config{Name: "general", Pattern: general}
	specialService = peer.Config{Name: "special", Pattern: special}
)

// system is a general route, its special case in the other version, and callers of both versions.
type system struct {
	server           *patchbaytest.Server
	generalVersion   string
	general, special host
	callers          []host
}

func eachSystem(t *testing.T, test func(*testing.T, *system)) {
	t.Parallel()
	for _, version := range versions {
		t.Run("general is "+version, func(t *testing.T) {
			s := &system{server: newServer(t), generalVersion: version}
			s.general = start(t, s.server, version, generalService)
			s.special = start(t, s.server, other(version), specialService)
			s.addCallers(t)
			s.awaitAnswer(t, "special")
			test(t, s)
		})
	}
}

func (s *system) addCallers(t *testing.T) {
	for _, version := range versions {
		follower := start(t, s.server, version, peer.Config{Name: "follower"})
		follower.table(t)
		s.callers = append(s.callers, follower, start(t, s.server, version, peer.Config{Name: "plain", TopicOnly: true}))
	}
}

func (s *system) awaitAnswer(t *testing.T, service string) {
	t.Helper()
	for i, caller := range append(s.callers, s.general) {
		eventually(t, func(t *assert.CollectT) {
			got := caller.act(t, peer.Call{Pattern: specialRate})
			assert.Equal(t, service, got.Answer.Service, "caller %d: %s", i, got.Message)
		})
	}
}

// requireReserved also checks that the general route never answers in the special one's place.
func (s *system) requireReserved(t *testing.T) {
	t.Helper()
	for i, caller := range append(s.callers, s.general) {
		got := caller.act(t, peer.Call{Pattern: specialRate})
		require.Equal(t, []any{[]string{"Unavailable"}, true}, []any{got.Is, got.NotRun}, "caller %d: %+v", i, got)
		assert.Contains(t, got.Message, "special")
		assert.Equal(t, "general", caller.act(t, peer.Call{Pattern: general + ",cmd:rate"}).Answer.Service)
	}
	eventually(t, func(t *assert.CollectT) { assert.Equal(t, "reserved for special", s.general.table(t)[specialRate]) })
}

// replaceGeneral is a rolling restart of the general service.
func (s *system) replaceGeneral(t *testing.T, version string) {
	fresh := start(t, s.server, version, generalService)
	s.general.do(t, "Stop")
	s.general = fresh
}

func TestAStoppedRouteStaysReservedThroughRollingRestarts(t *testing.T) {
	eachSystem(t, func(t *testing.T, s *system) {
		s.special.do(t, "Stop")
		s.requireReserved(t)
		for _, version := range []string{other(s.generalVersion), s.generalVersion} {
			s.replaceGeneral(t, version)
			s.requireReserved(t)
		}
		start(t, s.server, s.generalVersion, specialService)
		s.awaitAnswer(t, "special")
	})
}

func TestAKilledRouteStaysReserved(t *testing.T) {
	eachSystem(t, func(t *testing.T, s *system) {
		clients := s.server.NumClients()
		s.special.kill()
		eventually(t, func(t *assert.CollectT) { assert.Less(t, s.server.NumClients(), clients) })
		s.requireReserved(t)
	})
}

func TestRemoveReleasesARoute(t *testing.T) {
	eachSystem(t, func(t *testing.T, s *system) {
		s.special.do(t, "Remove")
		s.awaitAnswer(t, "general")
		s.requireStaysReleased(t)
	})
}

// requireStaysReleased checks that neither a host nor the store brings the reservation back.
func (s *system) requireStaysReleased(t *testing.T) {
	t.Helper()
	for _, version := range []string{current, released, current} {
		s.replaceGeneral(t, version)
		got := s.general.act(t, peer.Call{Pattern: specialRate})
		require.Equal(t, "general", got.Answer.Service, "a new %s host: %s", version, got.Message)
	}
	s.awaitAnswer(t, "general")
}
