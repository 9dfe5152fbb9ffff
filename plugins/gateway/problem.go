package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/auth"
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

	challenge string // for WWW-Authenticate
}

// Error lets the gateway's own refusals travel as errors.
func (p *problem) Error() string { return p.Title + ": " + p.Detail }

func newProblem(status int, detail string) *problem {
	return &problem{Type: "about:blank", Title: cmp.Or(http.StatusText(status), "Error"), Status: status, Detail: detail}
}

// programText finds where the host's reasons for ErrInvalid name a Go type or a pattern.
var programText = regexp.MustCompile(`(a JSON \w* ?does not fit) .*|(wrong form for its type) .*|(differs only in letter case) from .*`)

// problemOf shows a client only what it can mend, and logs the rest.
func (g *Gateway) problemOf(rt *route, err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	e := core.AsError(err)
	status, own := e.Code, len(e.Hops) == 0 // own: the hosts refused it, not a route
	switch {
	case errors.Is(e, context.Canceled) && (own || e.Same(driver.ErrCanceled)): // the client has gone, or the host stops
		return newProblem(http.StatusServiceUnavailable, "")
	case e.Same(core.ErrForbidden) && own, e.Same(core.ErrTooLarge) && !e.NotRun:
		status = http.StatusBadGateway // NATS permissions, or the size of the reply
	case e.Same(core.ErrInvalid) && !own && strings.Contains(e.Message, e.Hops[0].Pattern+" streams"),
		e.Same(core.ErrInvalid) && !own && strings.Contains(e.Message, e.Hops[0].Pattern+" takes a file"):
		status = http.StatusBadGateway // the route does not know what kind of action it has
	case e.Same(core.ErrForbidden) && e.NotRun && strings.Contains(e.Message, " needs the plugin "):
		status = http.StatusBadGateway // its host cannot enforce a guard that the action inherits
	case status < http.StatusBadRequest || status > 599:
		status = http.StatusInternalServerError
	}
	p := newProblem(status, "")
	if e.Same(auth.ErrDenied) {
		p.challenge = `Bearer error="insufficient_scope"`
	} else if status == http.StatusUnauthorized || status == http.StatusForbidden {
		p.challenge = "Bearer"
	}
	switch {
	case status >= http.StatusInternalServerError:
		args := []any{"status", status, "name", e.Name, "error", e}
		if !own { // the first hop is where the error began, also behind nested calls
			args = append(args, "failed_service", e.Hops[0].Service, "failed_instance", e.Hops[0].Instance, "failed_pattern", e.Hops[0].Pattern)
		}
		g.warn(rt, "request failed", args...)
	case slices.ContainsFunc(internalErrors, e.Same):
	case e.Same(core.ErrInvalid):
		p.Name, p.Detail, p.Details = e.Name, programText.ReplaceAllString(e.OwnMessage(), "$1$2$3"), e.Details
	case own && e.Same(core.ErrNotFound), own && e.Same(core.ErrTooLarge), e.Same(core.ErrOverloaded):
		p.Name = e.Name // the message names patterns and services
	default:
		p.Name, p.Detail, p.Details = e.Name, e.OwnMessage(), e.Details
	}
	return p
}

// internalErrors have text that nobody wrote for clients.
var internalErrors = []*core.Error{driver.ErrHandler, driver.ErrService, core.ErrInternal, core.ErrDownstream}

func (p *problem) encode() []byte {
	data, err := json.Marshal(p)
	if err != nil {
		p.Details = nil // all else is text and numbers
		return p.encode()
	}
	return data
}

func (x *exchange) refuse(p *problem) {
	if p.challenge != "" {
		x.w.Header().Set("WWW-Authenticate", p.challenge)
	} else if p.Status == http.StatusTooManyRequests || p.Status == http.StatusServiceUnavailable {
		x.w.Header().Set("Retry-After", "1")
	}
	x.respond(p.Status, problemType, p.encode())
}

// reject refuses a request that has no route.
func (g *Gateway) reject(w http.ResponseWriter, r *http.Request, p *problem) {
	(&exchange{Gateway: g, w: w, r: r}).refuse(p)
}
