package stream

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// Streams open, send, idle and leave at random. None of them ever gives a grant back unasked.
func TestTheBudgetHoldsAndEverySenderGetsItsTurn(t *testing.T) {
	const size, window = 8 << 20, 4 << 20
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // a seeded test
	b := &budget{size: size}
	var shares []*share
	for range 20_000 {
		if len(shares) < 50 {
			s, _ := b.open(window, make(signal, 1))
			shares = append(shares, s)
		}
		i := random.IntN(len(shares))
		switch s, chunk := shares[i], 1+random.Int64N(1<<20); {
		case random.IntN(50) == 0:
			s.close()
			shares = append(shares[:i], shares[i+1:]...)
		case s.waits():
		case s.want > 0:
			require.GreaterOrEqual(t, s.refill(window), s.used+s.want, "a sender that no longer waits can send")
			s.arrive(s.want)
		case s.used+chunk > s.refill(window):
			s.report(usage{s.used, chunk})
		default:
			s.arrive(chunk)
		}
		var granted, unused int64
		for _, s := range shares {
			granted += max(s.granted-s.used-allowance, 0)
			if s.want == 0 {
				unused += s.charge
			}
		}
		require.Equal(t, granted, b.out)
		require.LessOrEqual(t, granted, int64(size))
		if len(b.waiting) > 0 {
			require.Greater(t, granted, unused, "a sender waits only for others that are about to send")
		}
	}
	for _, s := range shares {
		s.close()
	}
	require.Zero(t, b.out)
	require.Empty(t, b.waiting)
}

func TestAChunkLargerThanTheBudgetTravelsAlone(t *testing.T) {
	b := &budget{size: 1 << 20}
	idle, granted := b.open(1<<20, make(signal, 1))
	large, _ := b.open(1<<20, make(signal, 1))
	large.report(usage{want: 2 << 20})
	require.True(t, large.waits())
	idle.report(usage{used: granted - allowance})
	require.False(t, large.waits())
	require.Len(t, large.wake, 1)
	require.EqualValues(t, 2<<20, large.refill(0))
}
