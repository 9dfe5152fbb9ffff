package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/upload"
)

// exchange is one request and its response.
type exchange struct {
	*Gateway
	w  http.ResponseWriter
	r  *http.Request
	rt *route

	query         url.Values
	authorization string
	claims        map[string]json.RawMessage // by the field that each fills
	expires       time.Time                  // of the token, if the gateway has checked one

	body     []byte
	file     *upload.File // in place of a body
	sent     *pacedBody   // behind the file
	consumed bool         // all that the client sent has been read
	held     int          // of the budget
	room     *room
}

// room is the memory that one request after another uses.
type room struct {
	body   []byte
	reply  core.Raw
	header nats.Header // of the reply
	keep   core.CallOption
	opts   []core.CallOption
}

var rooms = sync.Pool{New: func() any {
	r := &room{}
	r.keep = core.ReplyHeader(&r.header)
	return r
}}

const (
	// maxPooled keeps a rare large body from staying in memory.
	maxPooled = 128 << 10
	// maxTries bounds how often a request follows a change of the routing table.
	maxTries = 3
)

func (g *Gateway) serve(w http.ResponseWriter, r *http.Request, rt *route) {
	x := exchange{Gateway: g, w: w, r: r, rt: rt}
	defer x.release()
	err := x.identify()
	if err == nil && rt.isFeed() {
		err = x.serveFeed()
	} else if err == nil {
		err = x.serveCall()
	}
	if err != nil {
		x.refuse(g.problemOf(rt, err))
	}
}

func (x *exchange) release() {
	x.budget.Release(x.held)
	if r := x.room; r != nil && max(cap(r.body), cap(r.reply)) <= maxPooled {
		clear(r.opts)
		r.reply, r.header = r.reply[:0], nil
		rooms.Put(r)
	}
}

// serveCall returns an error only if it has written nothing.
func (x *exchange) serveCall() error {
	// A browser sends some POSTs without a preflight, and any page can aim one at loopback.
	if x.origins.Check(x.r) != nil && (x.cors == nil || !x.cors.OriginAllowed(x.r)) {
		return newProblem(http.StatusForbidden, "pages of this origin cannot call the gateway")
	}
	x.room, _ = rooms.Get().(*room)
	ctx := x.withMetadata()
	if x.takesUpload(ctx) {
		return x.serveUpload(ctx)
	}
	if err := x.readBody(); err != nil {
		return err
	}
	return x.answer(ctx)
}

func withoutBOM(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\ufeff")) }

func (x *exchange) answer(ctx context.Context) error {
	var rival driver.Winner
	for range maxTries {
		c, err := x.plan(ctx, rival)
		switch {
		case err != nil:
			return err
		case c.uploads != (x.file != nil):
			return core.ErrDownstream.Withf("the route and its action %s disagree on whether it takes a file", c.meant.pattern)
		case c.format != "":
			err = x.stream(ctx, c)
		default:
			err = x.act(ctx, c)
		}
		var overtaken bool
		if rival, overtaken = c.meant.rival(err); !overtaken || x.rt.unchecked() {
			return err
		}
	}
	return core.ErrUnavailable.Withf("the action for the request keeps changing")
}

func (x *exchange) act(ctx context.Context, c call) (err error) {
	room := x.room
	if x.file != nil {
		err = x.upload(ctx, c)
	} else {
		room.opts = append(append(room.opts[:0], c.meant.act...), room.keep)
		err = x.host.Act(ctx, c.pattern, c.payload, &room.reply, x.withHeaders(room.opts)...)
	}
	if err != nil {
		return err
	}
	contentType := cmp.Or(x.passHeaders(room.header), "application/json")
	if len(room.reply) == 0 || string(room.reply) == "null" || x.rt.Status == http.StatusNoContent {
		x.respond(cmp.Or(x.rt.Status, http.StatusNoContent), "", nil)
	} else {
		x.respond(cmp.Or(x.rt.Status, http.StatusOK), contentType, room.reply)
	}
	return nil
}
