package auth

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	jose "github.com/go-jose/go-jose/v4"

	"github.com/patchbay-go/patchbay/codec"
)

// Sign returns a token that hosts with these settings accept. It needs the shared secret.
func (a *Auth) Sign(subject string, lifetime time.Duration, scopes ...string) (string, error) {
	return a.SignClaims(Claims{Subject: subject, Scopes: scopes, Expires: time.Now().Add(lifetime)})
}

// SignClaims is Sign for a token with claims of your own: see Claims.With. By default the
// token has the issuer and the audience of the settings, and expires in an hour.
func (a *Auth) SignClaims(claims Claims) (string, error) { return a.verifier.cfg.sign(claims) }

func (c *Config) sign(claims Claims) (string, error) {
	if c.Secret == "" {
		return "", errors.New("signing a token needs auth's shared secret")
	}
	now := time.Now()
	claims.Issuer, claims.Expires = cmp.Or(claims.Issuer, c.Issuer), cmp.Or(claims.Expires, now.Add(time.Hour))
	if len(claims.Audience) == 0 && c.Audience != "" {
		claims.Audience = []string{c.Audience}
	}
	claims = claims.complete(append(c.scopeClaims(), "scope")[0]).With("iat", now.Unix())
	algorithms, algorithmErr := c.accepted()
	payload, err := codec.Marshal(claims.all)
	if err := errors.Join(algorithmErr, err, claims.err, c.check(), checkScopes(claims.Scopes)); err != nil {
		return "", err
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithms[0], Key: []byte(c.Secret)}, new(jose.SignerOptions).WithType("JWT"))
	if err != nil {
		return "", err
	}
	signed, err := signer.Sign(payload)
	if err != nil {
		return "", fmt.Errorf("signing with %s: %w", algorithms[0], err)
	}
	return signed.CompactSerialize()
}
