package auth

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/wildcard"
)

type rule struct {
	Rule
	topic  string
	fields []ruleField
}

// ruleField can tell whether a value fits it, as the host would.
type ruleField struct {
	driver.Field
	matcher *driver.Matcher[bool]
}

func newRule(r Rule, fields []driver.Field) (parsed rule, err error) {
	parsed.Rule = r
	err = json.Unmarshal(fields[0].Value, &parsed.topic)
	for _, f := range fields[1:] {
		field := ruleField{f, new(driver.Matcher[bool])}
		err = errors.Join(err, field.matcher.Add("topic:t,f:"+cmp.Or(string(f.Value), "/"+f.Regexp+"/"), true))
		parsed.fields = append(parsed.fields, field)
	}
	return parsed, err
}

func (f ruleField) fits(value []byte) bool {
	_, ok := f.matcher.Best("t", slices.Concat([]byte(`{"f":`), value, []byte("}")))
	return ok
}

func parseRules(list []Rule) (rules []rule, problems error) {
	for i, r := range list {
		canonical, fields, err := driver.ParsePattern(r.Pattern)
		if r.Public == (len(r.Scopes) > 0 || r.Token) {
			err = errors.Join(err, errors.New("set either scopes or public, or token for any valid token"))
		}
		var parsed rule
		if err = errors.Join(err, checkScopes(r.Scopes)); err == nil {
			parsed, err = newRule(r, fields)
		}
		if err != nil {
			problems = errors.Join(problems, fmt.Errorf("routes[%d] (%s): %w", i, r.Pattern, err))
			continue
		}
		parsed.Pattern = canonical
		rules = append(rules, parsed)
	}
	return rules, problems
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
	return wildcard.Covers(r.topic, route.Topic)
}

// touches reports whether the rule restricts only some of a route's messages, as one for
// topic:orders,cmd:cancel does with a route topic:orders whose handler reads cmd itself.
func (r *rule) touches(route core.RouteInfo) bool {
	if r.Public || !wildcard.Overlap(r.topic, route.Topic) || r.covers(route) {
		return false
	}
	_, fields, _ := driver.ParsePattern(route.Pattern)
	for _, want := range r.fields {
		if slices.ContainsFunc(fields, func(f driver.Field) bool { return f.Key == want.Key && f.Value != nil && !want.fits(f.Value) }) {
			return false
		}
	}
	return true
}

// applies reports whether a handler could read a message as one of the rule's. Go takes
// a key in any letter case, and the last of several, so every such member counts.
func (r *rule) applies(req *core.Request) bool {
	if !wildcard.Covers(r.topic, req.Topic) {
		return false
	}
	missing := slices.Clone(r.fields)
	members := json.NewDecoder(bytes.NewReader(req.Body))
	if opening, _ := members.Token(); opening != json.Delim('{') {
		return len(missing) == 0
	}
	for len(missing) > 0 && members.More() {
		var value json.RawMessage
		token, err := members.Token()
		if err != nil || members.Decode(&value) != nil {
			return true // nobody can tell what a handler would make of it
		}
		key, _ := token.(string)
		missing = slices.DeleteFunc(missing, func(f ruleField) bool { return driver.FoldKey(f.Key) == driver.FoldKey(key) && f.fits(value) })
	}
	return len(missing) == 0
}

// enforce is the middleware of a route that the rule touches. The plugin has verified any token by then.
func (r *rule) enforce(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		err := error(errNoToken)
		if claims, ok := ctx.Value(claimsKey{}).(*Claims); ok {
			err = claims.Require(r.Scopes...)
		}
		if err != nil && r.applies(req) {
			return nil, err
		}
		return next(ctx, req)
	}
}

// warnOfIdleRules cannot fail the start: the route may come later, or belong to another service that shares the settings.
func (a *Auth) warnOfIdleRules(context.Context) error {
	routes := a.host.Routes()
	for _, r := range a.rules {
		if !slices.ContainsFunc(routes, func(route *core.Route) bool { return r.covers(route.Info()) || r.touches(route.Info()) }) {
			a.host.Logger().Warn("an auth rule covers none of this host's routes", "pattern", r.Pattern)
		}
	}
	return nil
}
