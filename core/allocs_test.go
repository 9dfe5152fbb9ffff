//go:build !race

package core_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

type plainSum struct {
	A int `json:"a"`
	B int `json:"b"`
}

var plainAdd = core.Define[plainSum, int]("topic:t,cmd:plain")

func addPlain(h *core.Host) error {
	_, err := plainAdd.Add(h, func(_ context.Context, in plainSum) (int, error) { return in.A + in.B, nil })
	return err
}

// allocations returns those of one call with a plain input, and of one whose input has Validate.
func allocations(t *testing.T, h *core.Host) (plain, validated float64) {
	count := func(call func() (int, error)) float64 {
		return testing.AllocsPerRun(2000, func() {
			if n, err := call(); err != nil || n != 3000 {
				require.Fail(t, "the call failed", "%d, %v", n, err)
			}
		})
	}
	return count(func() (int, error) { return plainAdd.Act(context.Background(), h, plainSum{1000, 2000}) }),
		count(func() (int, error) { return sum.Act(context.Background(), h, sumIn{1000, 2000}) })
}

func TestAllocationsOfALocalCall(t *testing.T) {
	plain, validated := allocations(t, patchbaytest.Host(t, addPlain, addSum))
	assert.LessOrEqual(t, plain, 2.0)
	assert.LessOrEqual(t, validated, 2.0)
}

// The count is the whole process's: the caller, the service, and the server between them.
func TestAllocationsOfARemoteCall(t *testing.T) {
	s := newServer(t)
	s.Host(t, "service", addPlain, addSum)
	caller := s.Host(t, "caller")
	learn(t, caller, "t")
	// A caller's first calls are traced, until it has seen that nobody subscribes to everything.
	plain, validated := allocations(t, caller)
	for giveUp := time.Now().Add(wait); max(plain, validated) > 23 && time.Now().Before(giveUp); {
		plain, validated = allocations(t, caller)
	}
	assert.LessOrEqual(t, plain, 23.0)
	assert.LessOrEqual(t, validated, 23.0)
}
