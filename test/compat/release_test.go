package compat

import (
	"testing"

	"example.com/patchbay-tests/compat/peer"
)

func TestADeployWithoutARouteReleasesIt(t *testing.T) {
	for _, version := range versions {
		t.Run("of "+version, func(t *testing.T) {
			eachSystem(t, func(t *testing.T, s *system) {
				s.special.do(t, "Stop")
				s.special = start(t, s.server, version, peer.Config{Name: "special", Pattern: special, Dropped: true})
				s.awaitAnswer(t, "general")
				s.requireStaysReleased(t)
			})
		})
	}
}

func TestRetirementReleasesARoute(t *testing.T) {
	for _, version := range versions {
		t.Run("by "+version, func(t *testing.T) {
			eachSystem(t, func(t *testing.T, s *system) {
				s.special.do(t, "Stop")
				s.requireReserved(t)
				ask[peer.None](t, start(t, s.server, version, peer.Config{Name: "operator"}), "Retire", specialRate)
				s.awaitAnswer(t, "general")
				// The release knows nothing of the store, and here no host of today's serves the topic.
				if version == current || s.generalVersion == current {
					s.requireStaysReleased(t)
				}
			})
		})
	}
}
