package wildcard

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"
)

func TestSubjectsAgreeWithTheServer(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	subject := func() string {
		var tokens []string
		for range 1 + random.IntN(3) {
			tokens = append(tokens, []string{"a", "b", "*"}[random.IntN(3)])
		}
		return strings.Join(tokens, ".") + []string{"", "", ".>"}[random.IntN(3)]
	}
	for range 5000 {
		a, b := subject(), subject()
		require.Equal(t, server.SubjectsCollide(a, b), Overlap(a, b), "%s %s", a, b)
		require.Equal(t, server.SubjectMatchesFilter(b, a), Covers(a, b), "%s %s", a, b)
	}
}
