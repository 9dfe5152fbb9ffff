package auth

import (
	"context"
	"errors"
	"strings"
	"time"
	"unicode"

	"github.com/patchbay-go/patchbay/core"
)

// Config is the plugin's settings. It needs exactly one of Secret, PublicKey and JWKSURL.
type Config struct {
	Secret               core.Secret   `json:"secret" doc:"Shared secret of at least 32 bytes, for HS256 and its relatives."`
	PublicKey            core.Path     `json:"public_key" doc:"PEM file with one or more public keys or certificates."`
	JWKSURL              string        `json:"jwks_url" doc:"Where the issuer publishes its keys. It needs https, except on loopback."`
	JWKSRefresh          time.Duration `json:"jwks_refresh" default:"10m" doc:"How often the published keys are fetched again."`
	Algorithms           []string      `json:"algorithms" default:"all that fit the kind of key" doc:"Accepted signature algorithms, such as RS256."`
	Issuer               string        `json:"issuer" doc:"The iss that tokens must have. Required with jwks_url."`
	Audience             string        `json:"audience" doc:"An aud that tokens must have. Required with jwks_url. Without it, tokens must have none."`
	Leeway               time.Duration `json:"leeway" default:"30s" doc:"Allowed difference between the issuer's clock and this host's."`
	ScopeClaim           string        `json:"scope_claim" default:"scope, else scp" doc:"The claims that list a token's scopes, separated by commas. Dots lead into an object, as in realm_access.roles."`
	IDTokens             bool          `json:"id_tokens" doc:"Also accept ID tokens, for an issuer that gives clients no other JWT."`
	StreamsOutlastTokens bool          `json:"streams_outlast_tokens" doc:"Let a stream of values go on after its caller's token has expired."`
	Routes               []Rule        `json:"routes" doc:"Scopes and public access, added to what the code declares."`
	Service              Service       `json:"service" doc:"Who this service is when no caller is involved, as in a durable delivery."`
}

// Rule applies to each route whose pattern has all of the rule's fields. Unless it is
// Public, it also applies to each message with those fields that a wider route gets.
type Rule struct {
	Pattern string   `json:"pattern" doc:"Fields that a route's pattern must have. The topic may hold wildcards."`
	Scopes  []string `json:"scopes" doc:"Scopes that a caller needs, all of them."`
	Token   bool     `json:"token" doc:"A token is needed, whatever its scopes. For an action that is the default."`
	Public  bool     `json:"public" doc:"No token is needed, unless something else asks for one."`
}

// Service is the source of the service's own token. With a shared secret and
// no other source, the host signs one itself.
type Service struct {
	Scopes    []string  `json:"scopes" doc:"Scopes of the token that the host signs with the shared secret."`
	TokenFile core.Path `json:"token_file" doc:"File that holds the service's token. It is read again every second while in use."`
	// Token returns the service's token. It is asked at most once a second.
	Token func(context.Context) (string, error) `json:"-"`
}

const minSecret = 32

func (c *Config) scopeClaims() []string {
	return strings.FieldsFunc(c.ScopeClaim, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func (c *Config) check() error {
	s := c.Service
	switch {
	case count(c.Secret != "", c.PublicKey != "", c.JWKSURL != "") != 1:
		return errors.New("set exactly one of secret, public_key and jwks_url")
	case c.Secret != "" && len(c.Secret) < minSecret:
		return errors.New("the secret must have at least 32 bytes")
	case c.JWKSURL != "" && (c.Issuer == "" || c.Audience == ""):
		return errors.New("jwks_url needs issuer and audience, since its keys also sign tokens meant for others")
	case c.Leeway < 0 || c.JWKSRefresh < 0:
		return errors.New("leeway and jwks_refresh cannot be negative")
	case count(len(s.Scopes) > 0, s.TokenFile != "", s.Token != nil) > 1:
		return errors.New("service: set only one of scopes, token_file and Token")
	case len(s.Scopes) > 0 && c.Secret == "":
		return errors.New("service: scopes needs the shared secret to sign with; use token_file instead")
	}
	return checkScopes(s.Scopes)
}

func count(conditions ...bool) (n int) {
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}
