package auth

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/patchbay-go/patchbay/core"
)

// Note is the key under which discovery shows what a route needs: "public", or
// "bearer" and its scopes, separated by spaces.
const Note = "patchbay.auth"

// access is what a route needs. The zero value needs a token.
type access struct {
	open   bool
	scopes []string
}

// mark is one of a route's declarations.
type mark access

// Scopes makes a route need all of the scopes, besides any that it already needs.
func Scopes(scopes ...string) core.Option { return core.Attach(mark{scopes: slices.Clone(scopes)}) }

// Public lets callers without a token reach a route, unless it also has scopes.
// A token that is sent is still checked.
func Public() core.Option { return core.Attach(mark{open: true}) }

// protect settles a route's needs from its marks and the rules. They depend on
// the route that runs, never on the message, so no payload can talk its way around them.
func (a *Auth) protect(route *core.Route) ([]core.RouteOption, error) {
	info, marks := route.Info(), core.AllAttached[mark](route)
	for _, r := range a.rules {
		if r.covers(info) {
			marks = append(marks, mark{r.Public, r.Scopes})
		}
	}
	need := access{open: info.Local}
	for _, m := range marks {
		need = access{need.open || m.open, append(need.scopes, m.scopes...)}
	}
	need.scopes = slices.Compact(slices.Sorted(slices.Values(need.scopes)))
	need.open = need.open && len(need.scopes) == 0
	note := "public"
	if !need.open {
		note = strings.Join(append([]string{"bearer"}, need.scopes...), " ")
	}
	return []core.RouteOption{core.Attach(need), core.Note(Note, note)}, checkScopes(need.scopes)
}

func checkScopes(scopes []string) error {
	for _, scope := range scopes {
		if scope == "" || strings.ContainsFunc(scope, unicode.IsSpace) {
			return fmt.Errorf("the scope %q must be one word", scope)
		}
	}
	return nil
}

type rule struct {
	Rule
	topic  []string
	fields []core.Field
}

func parseRules(list []Rule) (rules []rule, problems error) {
	for i, r := range list {
		_, fields, err := core.ParsePattern(r.Pattern)
		if r.Public == (len(r.Scopes) > 0) {
			err = errors.Join(err, errors.New("set either scopes or public"))
		}
		if err = errors.Join(err, checkScopes(r.Scopes)); err != nil {
			problems = errors.Join(problems, fmt.Errorf("routes[%d] (%s): %w", i, r.Pattern, err))
			continue
		}
		rules = append(rules, rule{r, topicParts(fields), fields[1:]})
	}
	return rules, problems
}

func topicParts(fields []core.Field) []string {
	return strings.Split(string(fields[0].Value[1:len(fields[0].Value)-1]), ".")
}

func (r *rule) covers(route core.RouteInfo) bool {
	_, fields, _ := core.ParsePattern(route.Pattern) // the host has parsed it
	for _, want := range r.fields {
		if !slices.ContainsFunc(fields, func(f core.Field) bool {
			return f.Key == want.Key && f.Regexp == want.Regexp && bytes.Equal(f.Value, want.Value)
		}) {
			return false
		}
	}
	topic := topicParts(fields)
	for i, part := range r.topic {
		switch {
		case i == len(topic):
			return false
		case part == ">":
			return true
		case part != topic[i] && (part != "*" || topic[i] == ">"):
			return false
		}
	}
	return len(topic) == len(r.topic)
}

// warnOfIdleRules cannot fail the start: the route may come later, or belong to another service that shares the settings.
func (a *Auth) warnOfIdleRules(context.Context) error {
	routes := a.host.Routes()
	for _, r := range a.rules {
		if !slices.ContainsFunc(routes, func(route *core.Route) bool { return r.covers(route.Info()) }) {
			a.host.Logger().Warn("an auth rule covers none of this host's routes", "pattern", r.Pattern)
		}
	}
	return nil
}
