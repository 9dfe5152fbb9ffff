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
	"github.com/patchbay-go/patchbay/core/driver"
)

// Note is the key under which discovery shows what a route needs: "public", or
// "bearer" and its scopes, separated by spaces.
const Note = "patchbay.auth"

// guardName is the name of the plugin's driver.Guard, whose Needs are scopes.
const guardName = "auth"

func need(scopes []string) driver.Guard {
	return driver.Guard{Name: guardName, Needs: slices.Clone(scopes), Inherited: true}
}

// Scopes makes a route need all of the scopes, besides any that it already needs.
// Its special cases need them too. A host without the plugin refuses to serve the route.
func Scopes(scopes ...string) core.Option { return core.Attach(need(scopes)) }

// Public lets callers without a token reach a route, unless it also has scopes of its
// own. A special case with it inherits nothing. A token that is sent is still checked.
func Public() core.Option { return core.Attach(public) }

var public = driver.Guard{Name: guardName, Waived: true}

// protect settles a route's needs from its options and the rules. They depend on
// the route that runs, never on the message, so no payload can talk its way around them.
func (a *Auth) protect(route *core.Route) (opts []core.RouteOption, _ error) {
	info := route.Info()
	guards := slices.DeleteFunc(info.Guards, func(g driver.Guard) bool { return g.Name != guardName })
	for _, r := range a.rules {
		if r.covers(info) && r.Public {
			guards = append(guards, public)
		} else if r.covers(info) {
			guards = append(guards, need(r.Scopes))
		}
	}
	var scopes []string
	open := info.Local
	for _, g := range guards {
		opts, open, scopes = append(opts, core.Attach(g)), open || g.Waived, append(scopes, g.Needs...)
	}
	note := "public"
	if !open || len(scopes) > 0 {
		opts = append(opts, Scopes())
		note = strings.Join(append([]string{"bearer"}, slices.Compact(slices.Sorted(slices.Values(scopes)))...), " ")
	}
	return append(opts, core.Attach(driver.Note{Key: Note, Value: note})), checkScopes(scopes)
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
	fields []driver.Field
}

func parseRules(list []Rule) (rules []rule, problems error) {
	for i, r := range list {
		_, fields, err := driver.ParsePattern(r.Pattern)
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

func topicParts(fields []driver.Field) []string {
	return strings.Split(string(fields[0].Value[1:len(fields[0].Value)-1]), ".")
}

func (r *rule) covers(route core.RouteInfo) bool {
	_, fields, _ := driver.ParsePattern(route.Pattern) // the host has parsed it
	for _, want := range r.fields {
		if !slices.ContainsFunc(fields, func(f driver.Field) bool {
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
