package core

import (
	"hash/fnv"

	"github.com/patchbay-go/patchbay/internal/pattern"
)

// Only lets a call run on no route but the one with this pattern. The host
// that would run it decides, so this holds however old the caller's table is.
// If another action wins, the error is ErrNotFound and NotRun, and its one hop
// is that action. Services that are not hosts ignore it, and a Transport does not carry it.
func Only(action string) CallOption {
	mark := digest("") // no action's pattern
	if p, err := pattern.Parse(action); err == nil {
		mark = digest(p.String())
	}
	return callOption(func(o *options) { o.only = mark })
}

// digest is the same in every process.
func digest(text string) uint64 {
	sum := fnv.New64a()
	_, _ = sum.Write([]byte(text)) // a hash takes everything
	return sum.Sum64()
}

// refuseIfUnmeant answers a call that is Only for another action.
func (r *Route) refuseIfUnmeant(c *call) bool {
	if c.only == 0 || c.only == r.digest {
		return false
	}
	e := r.Failure(ErrNotFound.Withf("the message leads to another action than the caller meant"))
	e.NotRun = true
	c.answer(nil, e)
	return true
}
