package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/auth"
)

// tokenParameter carries the token of a client that cannot set a header, as in RFC 6750.
const tokenParameter = "access_token"

// verifies reports whether the gateway itself checks the route's tokens.
func (rt *route) verifies() bool { return len(rt.Claims) > 0 || rt.isFeed() && !rt.Public }

// Validate reports the routes that need the auth plugin on a host that lacks it. Start refuses them.
func (g *Gateway) Validate() (problems error) {
	_, found := auth.From(g.host)
	for i, rt := range g.routes {
		if !found && len(rt.Claims) > 0 {
			problems = errors.Join(problems, fmt.Errorf(`routes[%d] (%s): claims need the plugin "auth" on the gateway's host`, i, rt.Path))
		} else if !found && rt.verifies() {
			problems = errors.Join(problems, fmt.Errorf(`routes[%d] (%s): a feed needs the plugin "auth" on the gateway's host, or public: true`, i, rt.Path))
		}
	}
	return problems
}

// identify reads the query and the token, and checks the token if the route asks for that.
func (x *exchange) identify() (err error) {
	if x.r.URL.RawQuery != "" {
		if x.query, err = url.ParseQuery(x.r.URL.RawQuery); err != nil {
			return core.ErrInvalid.Withf("the query is not of the form a=1&b=2")
		}
	}
	header := x.r.Header.Get("Authorization")
	scheme, token, _ := strings.Cut(header, " ")
	if strings.EqualFold(scheme, "Bearer") {
		x.authorization = header
	} else if token = ""; x.rt.QueryToken && x.query.Has(tokenParameter) {
		token = x.query.Get(tokenParameter)
		x.authorization = "Bearer " + token
		x.w.Header().Set("Cache-Control", "private")
	}
	if x.rt.QueryToken {
		delete(x.query, tokenParameter)
	}
	if !x.rt.verifies() {
		return nil
	}
	return x.verify(strings.TrimSpace(token))
}

func (x *exchange) verify(token string) error {
	checker, found := auth.From(x.host)
	if !found {
		return core.ErrUnavailable.Withf("the host lacks the plugin auth")
	} else if token == "" {
		return auth.ErrUnauthenticated.Withf("the call has no token")
	}
	claims, err := checker.Verify(x.r.Context(), token)
	if err == nil {
		err = claims.Require(x.rt.Scopes...)
	}
	if err != nil {
		return err
	}
	x.expires, x.claims = claims.Expires, make(map[string]json.RawMessage, len(x.rt.Claims))
	for field, name := range x.rt.Claims {
		value := claims.Get(name)
		text, isScalar := scalarText(value)
		needsText := x.rt.isFeed() || slices.Contains(x.rt.names, field) || slices.Contains(x.rt.topic, "{"+field+"}")
		switch {
		case value == nil || string(value) == "null" || isScalar && text == "":
			return auth.ErrDenied.Withf("the token lacks the claim %q", name)
		case needsText && !isScalar:
			return auth.ErrDenied.Withf("the token's claim %q is not a single value", name)
		case slices.Contains(x.rt.names, field) && x.r.PathValue(field) != text:
			return errNotTheClaim(field)
		}
		x.claims[field] = value
	}
	return nil
}

func errNotTheClaim(field string) error {
	return auth.ErrDenied.Withf("field %.64q differs from what the token says", field)
}

// boundValue returns the value that a claim or the path gives a name.
func (x *exchange) boundValue(name string) (string, bool) {
	if claim, ok := x.claims[name]; ok {
		return scalarText(claim)
	}
	return x.r.PathValue(name), true
}

// scalarText returns a JSON string, number or boolean as a URL would hold it.
func scalarText(value json.RawMessage) (text string, ok bool) {
	switch {
	case len(value) == 0 || value[0] == '{' || value[0] == '[' || value[0] == 'n':
		return "", false
	case value[0] == '"':
		err := json.Unmarshal(value, &text)
		return text, err == nil
	}
	return string(value), true
}
