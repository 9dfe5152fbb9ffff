package auth_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	jose "github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

func TestTokensOfRealIssuers(t *testing.T) {
	t.Parallel()
	const isID, isOther, elsewhere = "is an ID token", "is not an access token", "another audience"
	logout := claims{"http://schemas.openid.net/event/backchannel-logout": claims{}}
	for name, c := range map[string]struct {
		header, scopeClaim string
		claims             claims
		want               any // the scopes, or why it is refused
	}{
		"Cognito":                 {"JWT", "scope, cognito:groups", claims{"token_use": "access", "client_id": "app", "scope": "a/b", "cognito:groups": []string{"c"}}, []string{"a/b", "c"}},
		"Cognito, another app":    {"JWT", "", claims{"token_use": "access", "client_id": "other"}, elsewhere},
		"a client is no audience": {"JWT", "", claims{"client_id": "app"}, elsewhere},
		"nor does it beat one":    {"JWT", "", claims{"token_use": "access", "client_id": "app", "aud": "other"}, elsewhere},
		"Cognito ID":              {"JWT", "", claims{"aud": "app", "token_use": "id"}, isID},
		"Keycloak": {"JWT", "realm_access.roles,resource_access.app.roles", claims{
			"aud": "app", "typ": "Bearer", "nonce": "n", "realm_access": claims{"roles": []string{"a"}}, "resource_access": claims{"app": claims{"roles": []string{"b"}}},
		}, []string{"a", "b"}},
		"Keycloak ID":      {"JWT", "", claims{"aud": "app", "typ": "ID"}, isID},
		"Keycloak refresh": {"JWT", "", claims{"aud": "app", "typ": "Refresh", "scope": "a"}, isOther},
		"Entra":            {"JWT", "scp,roles", claims{"aud": "app", "scp": "a b", "roles": []string{"c"}}, []string{"a", "b", "c"}},
		"Entra app":        {"JWT", "scp,roles", claims{"aud": "app", "roles": []string{"c"}}, []string{"c"}},
		"Entra ID":         {"JWT", "scp,roles", claims{"aud": "app", "nonce": "n", "roles": []string{"c"}}, isID},
		"a name with dots": {"at+jwt", "https://example.com/roles", claims{"aud": "app", "https://example.com/roles": []string{"a"}}, []string{"a"}},
		"ID by its hash":   {"JWT", "", claims{"aud": "app", "at_hash": "h"}, isID},
		"logout by header": {"application/Logout+JWT", "", claims{"aud": "app"}, isOther},
		"logout by event":  {"JWT", "", claims{"aud": "app", "events": logout}, isOther},
	} {
		signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(secret)}, new(jose.SignerOptions).WithType(jose.ContentType(c.header)))
		require.NoError(t, err)
		token, err := jwt.Signed(signer).Claims(c.claims).Claims(claims{"exp": time.Now().Add(time.Hour).Unix()}).Serialize()
		require.NoError(t, err)
		for _, idTokens := range []bool{false, true} {
			a := authOf(patchbaytest.Host(t, guarded(auth.Config{Secret: secret, Audience: "app", ScopeClaim: c.scopeClaim, IDTokens: idTokens})))
			got, err := a.Verify(t.Context(), token)
			switch why, refused := c.want.(string); {
			case why == isID && idTokens:
				assert.NoError(t, err, name)
			case refused:
				assert.ErrorContains(t, err, why, name)
			default:
				assert.NoError(t, err, name)
				assert.Equal(t, c.want, got.Scopes, name)
			}
		}
	}
}

func TestClaimsOfYourOwn(t *testing.T) {
	t.Parallel()
	cfg := auth.Config{Secret: secret, Issuer: "us", Audience: "shop", ScopeClaim: "realm_access.roles,scp"}
	h := patchbaytest.Host(t, guarded(cfg), who("topic:t"))
	plain := auth.Claims{Subject: "alice", Scopes: []string{"a", "b"}}.With("tenant", "acme")
	given := plain.With("org", claims{"id": 7})
	assert.Nil(t, plain.Get("org"), "With changes only its copy")

	token, err := authOf(h).SignClaims(given)
	require.NoError(t, err)
	verified, err := authOf(h).Verify(t.Context(), token)
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().Add(time.Hour), verified.Expires, time.Minute)
	ctx := auth.WithClaims(t.Context(), given)
	attached, _ := auth.ClaimsFrom(ctx)
	for _, got := range []auth.Claims{verified, attached} {
		var own struct{ Sub, Tenant string }
		require.NoError(t, got.Decode(&own))
		assert.Equal(t, "alice acme 7", own.Sub+" "+own.Tenant+" "+string(got.Get("org.id")))
		assert.Equal(t, []string{"a", "b"}, got.Scopes)
	}
	assert.ErrorIs(t, h.Act(ctx, "topic:t", nil, nil), auth.ErrUnauthenticated, "claims on a context are no token")

	_, err = authOf(h).SignClaims(given.With("bad", make(chan int)))
	assert.ErrorContains(t, err, `the claim "bad"`)
}

func TestAStreamOfValuesEndsWithItsToken(t *testing.T) {
	t.Parallel()
	feed, expires := requestmany.DefineStream[struct{}, int]("topic:feed"), time.Now().Add(3*time.Second)
	var streams sync.WaitGroup
	for outlast, want := range map[bool]error{false: auth.ErrUnauthenticated, true: nil} {
		h := patchbaytest.Host(t, withMany, guarded(auth.Config{Secret: secret, Leeway: time.Nanosecond, StreamsOutlastTokens: outlast}))
		many, _ := requestmany.From(h)
		_, err := feed.Add(many, func(_ context.Context, _ struct{}, send func(int) error) (err error) {
			for ; err == nil && (!outlast || time.Since(expires) < 0); time.Sleep(tick) {
				err = send(1)
			}
			return err
		})
		require.NoError(t, err)
		token, err := authOf(h).SignClaims(auth.Claims{Expires: expires})
		require.NoError(t, err)
		streams.Go(func() {
			var last error
			for _, last = range feed.Act(auth.WithToken(t.Context(), token), many, struct{}{}) {
			}
			assert.ErrorIs(t, last, want)
			assert.False(t, core.NotRun(last))
		})
	}
	streams.Wait()
}

// console gives a command its arguments and settings.
type console struct {
	core.Console
	args []string
	out  strings.Builder
}

func (c *console) Args() []string { return c.args }
func (c *console) Config() any    { return &shared }
func (c *console) JSON() bool     { return false }
func (c *console) Out() io.Writer { return &c.out }

func TestTheTokenCommandTakesClaims(t *testing.T) {
	t.Parallel()
	flags := flag.NewFlagSet("token", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	run := auth.Plugin.Commands[0].Setup(flags)
	require.ErrorContains(t, flags.Parse([]string{"--claim", "tenant"}), "NAME=VALUE")
	require.NoError(t, flags.Parse([]string{"--claim", "tenant=a=b", "--claim", "level=2", "--claim", `zip="7"`, "alice", "read"}))
	c := &console{args: flags.Args()}
	require.NoError(t, run(t.Context(), c))
	got, err := authOf(patchbaytest.Host(t, guarded(shared))).Verify(t.Context(), strings.TrimSpace(c.out.String()))
	require.NoError(t, err)
	assert.Equal(t, `alice [read] "a=b" 2 "7"`, fmt.Sprintf("%s %v %s %s %s", got.Subject, got.Scopes, got.Get("tenant"), got.Get("level"), got.Get("zip")))
}
