package auth

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Note is the key under which discovery shows what a route needs, with what it
// inherits: "public", or "bearer" and its scopes, separated by spaces.
const Note = "patchbay.auth"

// guardName is the name of the plugin's driver.Guard, whose Needs are scopes.
const guardName = "auth"

func need(scopes []string) driver.Guard {
	return driver.Guard{Name: guardName, Needs: slices.Clone(scopes), Inherited: true}
}

// Scopes makes a route need all of the scopes, besides any that it already needs.
// With none, any valid token will do. Its special cases need the same.
// A host without the plugin refuses to serve the route.
func Scopes(scopes ...string) core.Option { return core.Attach(need(scopes)) }

// Public lets callers without a token reach a route, unless it also has scopes of its
// own. A special case with it inherits nothing. A token that is sent is still checked.
func Public() core.Option { return core.Attach(public) }

var public = driver.Guard{Name: guardName, Waived: true}

// requirement is what a route's options and the rules say about it.
type requirement struct {
	stated bool // something says whether it needs a token
	token  bool
	waived bool // it inherits nothing
	scopes []string
}

// requirementOf depends on the route that runs, never on the message, so no payload can talk its way around it.
func (a *Auth) requirementOf(info core.RouteInfo) (req requirement) {
	open, asked, named := info.Local, false, false
	for _, g := range info.Guards {
		if g.Name == guardName {
			req = requirement{stated: true, waived: g.Waived, scopes: g.Needs}
			open, asked = open || g.Waived, !g.Waived
		}
	}
	for _, r := range a.rules {
		if r.covers(info) {
			req.stated, req.scopes = true, slices.Concat(req.scopes, r.Scopes)
			open, asked = open || r.Public, asked || r.Token
			// A broad rule must not open the special cases of a guarded action.
			named = named || r.Public && r.Pattern == info.Pattern
		}
	}
	req.token = len(req.scopes) > 0 || !req.waived && (asked || !open)
	req.waived = req.waived || named && !asked
	return req
}

// endsWithToken marks a stream of values, which may be a live feed that never ends by itself.
type endsWithToken struct{}

// unstated marks a listener that does not say whether it needs a token.
type unstated struct{}

func (a *Auth) protect(route *core.Route) (opts []core.RouteOption, _ error) {
	info := route.Info()
	req := a.requirementOf(info)
	if info.Listener && !info.Local && !req.stated {
		if a.started.Load() {
			return nil, errUnstated
		}
		opts = append(opts, core.Attach(unstated{}))
	}
	if req.waived {
		opts = append(opts, Public())
	}
	if req.token {
		opts = append(opts, Scopes(req.scopes...))
	}
	for _, r := range a.rules {
		if r.touches(info) {
			opts = append(opts, core.Use(r.enforce))
		}
	}
	if info.Notes["patchbay.stream"] == "json" && !a.verifier.cfg.StreamsOutlastTokens {
		opts = append(opts, core.Attach(endsWithToken{}))
	}
	note := driver.Note{Key: Note, Current: func() string { return a.describe(route, req) }}
	return append(opts, core.Attach(note)), checkScopes(req.scopes)
}

// describe says what a route needs now. What it inherits changes as other services come and go.
func (a *Auth) describe(route *core.Route, req requirement) string {
	if a.started.Load() { // until then it has inherited nothing
		need, guarded := a.host.Driver().Guard(route, guardName)
		req.token, req.scopes = guarded && !need.Open(), need.Needs
	}
	if !req.token {
		return "public"
	}
	return strings.Join(append([]string{"bearer"}, slices.Compact(slices.Sorted(slices.Values(req.scopes)))...), " ")
}

var errUnstated = core.ErrInvalid.Withf("on a host with auth, a listener must say whether its events need a token: " +
	"give it auth.Public(), auth.Scopes() or a rule. Events carry a token only with core.ForwardToken or the setting event_tokens")

// Validate reports the listeners that do not say whether they need a token. Start refuses them.
func (a *Auth) Validate() (problems error) {
	for _, route := range a.host.Routes() {
		if _, found := core.Attached[unstated](route); found {
			problems = errors.Join(problems, fmt.Errorf("route %s: %w", route.Info().Pattern, errUnstated))
		}
	}
	return problems
}

func checkScopes(scopes []string) error {
	for _, scope := range scopes {
		if scope == "" || strings.ContainsFunc(scope, unicode.IsSpace) {
			return fmt.Errorf("the scope %q must be one word", scope)
		}
	}
	return nil
}
