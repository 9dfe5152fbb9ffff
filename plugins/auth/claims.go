package auth

import (
	"context"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/codec"
)

// Claims is what a verified token says.
type Claims struct {
	Subject, Issuer, ID string
	Audience, Scopes    []string
	Expires             time.Time

	payload []byte
}

// HasScope reports whether the token grants scope.
func (c Claims) HasScope(scope string) bool { return slices.Contains(c.Scopes, scope) }

// Decode reads all of the token's claims into v, as JSON.
func (c Claims) Decode(v any) error { return codec.Unmarshal(c.payload, v) }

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
