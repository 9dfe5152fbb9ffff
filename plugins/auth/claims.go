package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/codec"
)

// Claims is what a verified token says.
type Claims struct {
	Subject, Issuer, ID string
	Audience, Scopes    []string
	Expires             time.Time

	all claimSet // shared between copies, so it never changes
	err error    // of With
}

// claimSet is a token's payload.
type claimSet map[string]json.RawMessage

// get takes name as a claim's whole name first, since names can be URLs, and then as a path with dots.
func (s claimSet) get(name string) json.RawMessage {
	if value, ok := s[name]; ok {
		return value
	}
	for i := range len(name) {
		var inner claimSet
		if name[i] == '.' && json.Unmarshal(s[name[:i]], &inner) == nil {
			return inner.get(name[i+1:])
		}
	}
	return nil
}

// text returns a claim that is a string, or "".
func (s claimSet) text(name string) (text string) {
	_ = json.Unmarshal(s[name], &text) // any other value counts as absent
	return text
}

// HasScope reports whether the token grants scope.
func (c Claims) HasScope(scope string) bool { return slices.Contains(c.Scopes, scope) }

// Require returns ErrDenied unless the token grants all of the scopes.
func (c Claims) Require(scopes ...string) error {
	for _, scope := range scopes {
		if !c.HasScope(scope) {
			return ErrDenied.Withf("the token lacks the scope %q", scope)
		}
	}
	return nil
}

// Get returns one claim as JSON, or nil. Dots lead into an object, as in "realm_access.roles".
func (c Claims) Get(name string) json.RawMessage { return slices.Clone(c.all.get(name)) }

// Decode reads all of the token's claims into v, as JSON.
func (c Claims) Decode(v any) error {
	payload, err := codec.Marshal(c.all)
	if err := errors.Join(err, c.err); err != nil {
		return err
	}
	return codec.Unmarshal(payload, v)
}

// With returns a copy that has one more claim, for Auth.SignClaims and WithClaims.
// If value cannot be encoded as JSON, SignClaims and Decode say so.
func (c Claims) With(name string, value any) Claims {
	data, err := codec.Marshal(value)
	if err != nil {
		c.err = fmt.Errorf("the claim %q: %w", name, err)
		return c
	}
	all := claimSet{}
	maps.Copy(all, c.all)
	all[name], c.all = data, all
	return c
}

// complete copies the fields that are set into the payload.
func (c Claims) complete(scopeClaim string) Claims {
	for name, text := range map[string]string{"sub": c.Subject, "iss": c.Issuer, "jti": c.ID, scopeClaim: strings.Join(c.Scopes, " ")} {
		if text != "" {
			c = c.With(name, text)
		}
	}
	if len(c.Audience) == 1 {
		c = c.With("aud", c.Audience[0])
	} else if len(c.Audience) > 1 {
		c = c.With("aud", c.Audience)
	}
	if !c.Expires.IsZero() {
		c = c.With("exp", c.Expires.Unix())
	}
	return c
}

// clone keeps a handler from changing what the calls with one token share.
func (c Claims) clone() Claims {
	c.Audience, c.Scopes = slices.Clone(c.Audience), slices.Clone(c.Scopes)
	return c
}

type claimsKey struct{}

// ClaimsFrom returns the claims of the call that a handler serves. There are
// none if the call needed no token and had none.
func ClaimsFrom(ctx context.Context) (Claims, bool) {
	if c, ok := ctx.Value(claimsKey{}).(*Claims); ok {
		return c.clone(), true
	}
	return Claims{}, false
}

// WithClaims returns a context for which ClaimsFrom gives claims, so that a test can call
// a handler as a function. It authorizes no call: for that, use Auth.SignClaims and WithToken.
func WithClaims(ctx context.Context, claims Claims) context.Context {
	return context.WithValue(ctx, claimsKey{}, new(claims.complete("scope").clone()))
}
