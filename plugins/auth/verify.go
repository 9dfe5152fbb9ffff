package auth

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"
	"unsafe"

	jose "github.com/go-jose/go-jose/v4"
	josejson "github.com/go-jose/go-jose/v4/json" // matches keys by exact case, and refuses repeated ones
	"github.com/go-jose/go-jose/v4/jwt"
)

// MaxToken is the size of the largest token that is looked at, in bytes.
const MaxToken = 16 << 10

var (
	withSecret = []jose.SignatureAlgorithm{jose.HS256, jose.HS384, jose.HS512}
	withKey    = []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
	}
	secretFor = map[string]int{"HS384": 48, "HS512": 64}
)

type verifier struct {
	cfg        Config
	algorithms []jose.SignatureAlgorithm
	keys       *keySource
}

func newVerifier(cfg Config, log *slog.Logger) (*verifier, error) {
	err := cfg.check()
	if err != nil {
		return nil, err
	}
	cfg.Leeway = cmp.Or(cfg.Leeway, 30*time.Second)
	v := &verifier{cfg: cfg}
	if v.algorithms, err = cfg.accepted(); err != nil {
		return nil, err
	}
	v.keys, err = newKeySource(cfg, log)
	return v, err
}

// accepted never mixes the two families, so a public key cannot serve as a secret.
func (c *Config) accepted() (list []jose.SignatureAlgorithm, _ error) {
	fitting := withKey
	if c.Secret != "" {
		fitting = withSecret
	}
	for _, name := range c.Algorithms {
		if list = append(list, jose.SignatureAlgorithm(name)); !slices.Contains(fitting, jose.SignatureAlgorithm(name)) {
			return nil, fmt.Errorf("algorithms: %q is not one of %v, which fit this kind of key", name, fitting)
		}
		if need := secretFor[name]; len(c.Secret) < need {
			return nil, fmt.Errorf("algorithms: %s needs a secret of at least %d bytes", name, need)
		}
	}
	if list == nil {
		return fitting, nil
	}
	return list, nil
}

// reject takes only fixed text: a library's error may quote the token.
func reject(why string) error { return ErrUnauthenticated.Withf("the token %s", why) }

func (v *verifier) verify(ctx context.Context, token string) (*Claims, error) {
	if len(token) > MaxToken {
		return nil, reject("is larger than 16 KiB")
	}
	digest := sha256.Sum256(unsafe.Slice(unsafe.StringData(token), len(token))) //nolint:gosec // only read; a copy would be a tenth of the call's garbage
	set := v.keys.current.Load()
	claims := set.verified(digest)
	if claims == nil {
		signed, err := jose.ParseSignedCompact(token, v.algorithms)
		if _, ok := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); ok {
			return nil, reject("is signed with an algorithm that is not accepted")
		} else if err != nil {
			return nil, reject("is not a signed JWT")
		}
		payload, ok := set.open(signed)
		if !ok {
			if fresh := v.keys.lookAgain(ctx); fresh != set {
				set = fresh
				payload, ok = set.open(signed)
			}
		}
		if !ok {
			return nil, reject("is not signed by a known key")
		}
		headerType, _ := signed.Signatures[0].Protected.ExtraHeaders[jose.HeaderType].(string)
		if claims, err = v.read(headerType, payload); err != nil {
			return nil, err
		}
		set.remember(digest, claims, len(payload))
	}
	if time.Since(claims.Expires) > v.cfg.Leeway {
		return nil, reject("has expired")
	}
	return claims, nil
}

// read checks a signed payload.
func (v *verifier) read(headerType string, payload []byte) (*Claims, error) {
	var all claimSet
	var c jwt.Claims
	if errors.Join(json.Unmarshal(payload, &all), josejson.Unmarshal(payload, &c)) != nil {
		return nil, reject("has malformed claims")
	}
	switch kind := kindOf(headerType, all); {
	case kind == idToken && !v.cfg.IDTokens:
		return nil, reject("is an ID token: send the access token")
	case kind == otherToken:
		return nil, reject("is not an access token")
	}
	// Cognito's access tokens name the client that they were made for in place of an audience.
	if client := all.text("client_id"); len(c.Audience) == 0 && client == v.cfg.Audience && client != "" && all.text("token_use") == "access" {
		c.Audience = jwt.Audience{client}
	}
	want := jwt.Expected{Issuer: v.cfg.Issuer}
	if v.cfg.Audience != "" {
		want.AnyAudience = jwt.Audience{v.cfg.Audience}
	}
	switch err := c.ValidateWithLeeway(want, v.cfg.Leeway); {
	case c.Expiry == nil:
		return nil, reject("has no expiry")
	case errors.Is(err, jwt.ErrExpired):
		return nil, reject("has expired")
	case errors.Is(err, jwt.ErrInvalidIssuer):
		return nil, reject("is from another issuer")
	case errors.Is(err, jwt.ErrInvalidAudience), v.cfg.Audience == "" && len(c.Audience) > 0:
		return nil, reject("is for another audience")
	case err != nil:
		return nil, reject("is not valid yet")
	}
	scopes, err := v.scopesIn(all)
	if err != nil {
		return nil, err
	}
	return &Claims{Subject: c.Subject, Issuer: c.Issuer, ID: c.ID, Audience: c.Audience, Scopes: scopes, Expires: c.Expiry.Time(), all: all}, nil
}

func (v *verifier) scopesIn(all claimSet) (scopes []string, _ error) {
	names := v.cfg.scopeClaims()
	if len(names) == 0 && all["scope"] != nil {
		names = []string{"scope"}
	} else if len(names) == 0 {
		names = []string{"scp"}
	}
	for _, name := range names {
		var words string
		var list []string
		if listed := all.get(name); json.Unmarshal(listed, &words) == nil {
			list = strings.Fields(words)
		} else if listed != nil && json.Unmarshal(listed, &list) != nil {
			return nil, reject("has scopes that are neither text nor a list of text")
		}
		scopes = append(scopes, list...)
	}
	return scopes, nil
}
