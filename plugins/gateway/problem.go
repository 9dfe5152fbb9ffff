package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"strings"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

const problemType = "application/problem+json"

// problem is an error as RFC 9457 describes it.
type problem struct {
	Type    string          `json:"type"`
	Title   string          `json:"title"`
	Status  int             `json:"status"`
	Detail  string          `json:"detail,omitempty"`
	Name    string          `json:"name,omitempty"`
	Details json.RawMessage `json:"details,omitempty"`
}

func newProblem(status int, detail string) *problem {
	return &problem{Type: "about:blank", Title: cmp.Or(http.StatusText(status), "Error"), Status: status, Detail: detail}
}

// programText finds where the host's reasons for ErrInvalid name a Go type or a pattern.
var programText = regexp.MustCompile(`(a JSON \w* ?does not fit) .*|(wrong form for its type) .*|(differs only in letter case) from .*`)

// problemOf shows a client only what it can mend, and logs the rest.
func (g *Gateway) problemOf(rt *route, err error) *problem {
	e := core.AsError(err)
	status, own := e.Code, len(e.Hops) == 0 // own: the hosts refused it, not a route
	switch {
	case errors.Is(e, context.Canceled) && (own || e.Same(driver.ErrCanceled)): // the client has gone, or the host stops
		return newProblem(http.StatusServiceUnavailable, "")
	case e.Same(core.ErrForbidden) && own, e.Same(core.ErrTooLarge) && !e.NotRun:
		status = http.StatusBadGateway // NATS permissions, or the size of the reply
	case e.Same(core.ErrInvalid) && !own && strings.Contains(e.Message, e.Hops[0].Pattern+" streams"):
		status = http.StatusBadGateway // the route does not know that its action streams
	case status < http.StatusBadRequest || status > 599:
		status = http.StatusInternalServerError
	}
	p := newProblem(status, "")
	switch {
	case status >= http.StatusInternalServerError:
		g.warn(rt, "request failed", "status", status, "name", e.Name, "error", e)
	case internalNames[e.Name]:
	case e.Same(core.ErrInvalid):
		p.Name, p.Detail, p.Details = e.Name, programText.ReplaceAllString(e.Message, "$1$2$3"), e.Details
	case own && (e.Same(core.ErrNotFound) || e.Same(core.ErrTooLarge)), e.Same(core.ErrOverloaded):
		p.Name = e.Name // the message names patterns and services
	default:
		p.Name, p.Detail, p.Details = e.Name, e.Message, e.Details
	}
	return p
}

var internalNames = map[string]bool{
	core.NameHandlerError: true, driver.ErrService.Name: true, core.ErrInternal.Name: true, core.ErrDownstream.Name: true,
}

func (p *problem) encode() []byte {
	data, err := json.Marshal(p)
	if err != nil {
		p.Details = nil // all else is text and numbers
		return p.encode()
	}
	return data
}

func (g *Gateway) refuse(w http.ResponseWriter, p *problem) {
	switch p.Status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	g.respond(w, p.Status, problemType, p.encode())
}
