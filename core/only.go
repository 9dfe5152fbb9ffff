package core

import (
	"maps"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/pattern"
)

const headerOnly = "Patchbay-Only"

// Only lets a call run on no route but the one with this pattern. The host
// that would run it decides, so this holds however old the caller's table is.
// If another action wins, the error is ErrNotFound and NotRun, and its one hop
// is that action. Services that are not hosts ignore it, and a Transport does not carry it.
func Only(action string) CallOption {
	text := strconv.Quote(action) // no action's pattern
	if p, err := pattern.Parse(action); err == nil {
		text = p.String()
	}
	alone := nats.Header{headerOnly: {text}}
	return callOption(func(o *options) {
		if o.header == nil {
			o.header = alone
			return
		}
		o.header = maps.Clone(o.header)
		maps.Copy(o.header, alone)
	})
}

// refuseIfUnmeant answers a call that is Only for another action.
func (r *Route) refuseIfUnmeant(c *call) bool {
	meant := c.req.Header[headerOnly]
	if len(meant) == 0 || meant[0] == r.pattern.String() {
		return false
	}
	e := r.Failure(ErrNotFound.Withf("the message leads to another action than the caller meant"))
	e.NotRun = true
	c.answer(nil, e)
	return true
}
