package auth_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	jose "github.com/go-jose/go-jose/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/auth"
)

var ours = claims{"iss": "issuer", "aud": []string{"other", "shop"}}

func TestWhatMakesATokenValid(t *testing.T) {
	t.Parallel()
	a := authOf(patchbaytest.Host(t, guarded(auth.Config{Secret: secret, Issuer: "issuer", Audience: "shop", Algorithms: []string{"HS256"}})))
	with := func(change claims) string { return sign(t, jose.HS256, []byte(secret), ours, change) }
	in := func(d time.Duration) int64 { return time.Now().Add(d).Unix() }
	parts, other := strings.Split(with(nil), "."), strings.Split(with(claims{"sub": "root"}), ".")
	for token, want := range map[string]string{
		with(claims{"exp": in(-time.Minute)}):                      "has expired",
		with(claims{"exp": nil}):                                   "has no expiry",
		with(claims{"exp": nil, "EXP": in(time.Hour)}):             "has no expiry",
		with(claims{"exp": "soon"}):                                "has malformed claims",
		with(claims{"nbf": in(time.Hour)}):                         "is not valid yet",
		with(claims{"iss": "other"}):                               "is from another issuer",
		with(claims{"iss": nil}):                                   "is from another issuer",
		with(claims{"aud": "other"}):                               "is for another audience",
		with(claims{"aud": nil}):                                   "is for another audience",
		with(claims{"scope": 1}):                                   "has scopes that are neither text nor a list of text",
		with(claims{"pad": strings.Repeat("x", auth.MaxToken)}):    "is larger than 16 KiB",
		sign(t, jose.HS512, []byte(secret), ours):                  "is signed with an algorithm that is not accepted",
		sign(t, jose.HS256, []byte(strings.ToUpper(secret)), ours): "is not signed by a known key",
		parts[0] + "." + other[1] + "." + parts[2]:                 "is not signed by a known key",
		base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + parts[1] + ".": "is signed with an algorithm that is not accepted",
		"hunter2": "is not a signed JWT",
	} {
		_, err := a.Verify(t.Context(), token)
		require.ErrorIs(t, err, auth.ErrUnauthenticated, want)
		assert.EqualError(t, err, "not authenticated: the token "+want)
	}
	for _, change := range []claims{{"scope": " a  b"}, {"scp": []string{"a", "b"}}, {"scope": "a b", "exp": in(-time.Second)}} {
		change["tenant"] = 7
		token := with(change)
		for range 2 {
			got, err := a.Verify(t.Context(), token)
			require.NoError(t, err)
			assert.Equal(t, []string{"a", "b"}, got.Scopes)
			got.Scopes[0] = "changed by one handler"
			var extra struct{ Tenant int }
			require.NoError(t, got.Decode(&extra))
			assert.Equal(t, 7, extra.Tenant)
		}
	}
	_, err := authOf(patchbaytest.Host(t, guarded(shared))).Verify(t.Context(), with(nil))
	assert.ErrorContains(t, err, "another audience", "a host with no audience is in no token's")
}

func TestARememberedTokenStillExpires(t *testing.T) {
	t.Parallel()
	a := authOf(patchbaytest.Host(t, guarded(auth.Config{Secret: secret, Leeway: 1, ScopeClaim: "roles"})))
	token, err := a.Sign("alice", 3*time.Second, "admin")
	require.NoError(t, err)
	got, err := a.Verify(t.Context(), token)
	require.NoError(t, err)
	assert.True(t, got.HasScope("admin"))
	require.Eventually(t, func() bool {
		_, err := a.Verify(t.Context(), token)
		return errors.Is(err, auth.ErrUnauthenticated)
	}, patience, 50*time.Millisecond)
}

func publicPEM(t *testing.T, key crypto.Signer) string {
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	require.NoError(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
}

func newKey() ed25519.PrivateKey {
	_, key, _ := ed25519.GenerateKey(nil)
	return key
}

func TestPublicKeys(t *testing.T) {
	t.Parallel()
	rsaKey, rsaErr := rsa.GenerateKey(rand.Reader, 2048)
	ecKey, ecErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	edKey := newKey()
	cert, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, edKey.Public(), edKey)
	require.NoError(t, errors.Join(rsaErr, ecErr, err))
	text := publicPEM(t, rsaKey) + "\n" + publicPEM(t, ecKey) + string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))
	for _, text := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\n\n")} {
		a := authOf(patchbaytest.Host(t, guarded(auth.Config{PublicKey: file(t, text)})))
		for algorithm, key := range map[jose.SignatureAlgorithm]any{jose.RS256: rsaKey, jose.PS512: rsaKey, jose.ES256: ecKey, jose.EdDSA: edKey} {
			_, err := a.Verify(t.Context(), sign(t, algorithm, key))
			assert.NoError(t, err, algorithm)
		}
		_, err := a.Verify(t.Context(), sign(t, jose.EdDSA, newKey()))
		require.ErrorContains(t, err, "known key")
		_, err = a.Verify(t.Context(), sign(t, jose.HS256, []byte(text)))
		require.ErrorContains(t, err, "algorithm", "the public key is no shared secret")
		_, err = a.Sign("alice", time.Hour)
		require.ErrorContains(t, err, "shared secret")
	}
}

// issuer publishes keys on loopback.
type issuer struct {
	*httptest.Server
	body    atomic.Pointer[string] // nil for an outage
	fetches atomic.Int64
}

func newIssuer(t *testing.T) *issuer { return startIssuer(t, (*httptest.Server).Start) }

func startIssuer(t *testing.T, start func(*httptest.Server)) *issuer {
	i := &issuer{}
	i.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		defer i.fetches.Add(1)
		if body := i.body.Load(); body != nil {
			fmt.Fprint(w, *body)
		} else {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	start(i.Server)
	t.Cleanup(i.Close)
	return i
}

func (i *issuer) config(refresh time.Duration) auth.Config {
	return auth.Config{JWKSURL: i.URL + "/keys?key=hunter2", Issuer: "issuer", Audience: "shop", JWKSRefresh: refresh}
}

// rotate publishes a new key in place of the last, and returns a token of it.
func (i *issuer) rotate(t *testing.T) string {
	key, id := newKey(), rand.Text()
	data, err := json.Marshal(claims{"keys": []any{claims{"kty": "future"}, jose.JSONWebKey{Key: key.Public(), KeyID: id, Use: "sig"}}})
	require.NoError(t, err)
	i.body.Store(new(string(data)))
	return sign(t, jose.EdDSA, jose.JSONWebKey{Key: key, KeyID: id}, ours)
}

func TestANewKeyIsFetchedAtOnceButNotForEveryForgery(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	old := i.rotate(t)
	a := authOf(patchbaytest.Host(t, guarded(i.config(0))))
	_, err := a.Verify(t.Context(), old)
	require.NoError(t, err)
	_, err = a.Verify(t.Context(), i.rotate(t))
	require.NoError(t, err)
	for range 50 {
		_, err = a.Verify(t.Context(), old)
		require.ErrorIs(t, err, auth.ErrUnauthenticated)
	}
	assert.LessOrEqual(t, i.fetches.Load(), int64(3))
}

func TestKeysOutlastAnOutageButNotTheirWithdrawal(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	token := i.rotate(t)
	a := authOf(patchbaytest.Host(t, guarded(i.config(20*time.Millisecond))))
	valid := func() bool {
		_, err := a.Verify(t.Context(), token)
		return err == nil
	}
	i.body.Store(nil)
	before := i.fetches.Load()
	require.Eventually(t, func() bool { return i.fetches.Load() > before+2 }, patience, tick)
	require.True(t, valid())
	i.rotate(t)
	require.Eventually(t, func() bool { return !valid() }, patience, tick)
}

func TestStartFailsWithoutUsableKeys(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	for want, body := range map[string]*string{
		"status 503": nil, "not a JSON Web Key Set": new("<html>"), "larger than 1 MiB": new(strings.Repeat(" ", 2<<20)),
		"no public signing key": new(`{"keys":[{"kty":"oct","k":"c2VjcmV0"}]}`),
	} {
		i.body.Store(body)
		h, err := core.New(core.Config{})
		require.NoError(t, errors.Join(err, guarded(i.config(0))(h)))
		err = h.Start(t.Context())
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	t.Parallel()
	small, err := rsa.GenerateKey(rand.Reader, 1024)
	require.NoError(t, err)
	for want, cfg := range map[string]auth.Config{
		"exactly one":                 {},
		"at least 32 bytes":           {Secret: "hunter2"},
		"needs issuer and audience":   {JWKSURL: "https://issuer.invalid"},
		"must start with https":       {JWKSURL: "http://issuer.invalid", Issuer: "a", Audience: "b"},
		`"RS256" is not one of`:       {Secret: secret, Algorithms: []string{"RS256"}},
		`"none" is not one of`:        {Secret: secret, Algorithms: []string{"none"}},
		"HS512 needs a secret of":     {Secret: core.Secret(secret[:63]), Algorithms: []string{"HS512"}},
		"holds no PEM block":          {PublicKey: file(t, "text")},
		"is not a public key":         {PublicKey: file(t, "-----BEGIN PRIVATE KEY-----\n-----END PRIVATE KEY-----\n")},
		"2048 bits":                   {PublicKey: file(t, publicPEM(t, small))},
		"either scopes or public":     {Secret: secret, Routes: []auth.Rule{{Pattern: "topic:a"}}},
		"must be one word":            {Secret: secret, Routes: []auth.Rule{{Pattern: "topic:a", Scopes: []string{"a b"}}}},
		"scopes needs the shared sec": {PublicKey: "key.pem", Service: auth.Service{Scopes: []string{"a"}}},
	} {
		h, err := core.New(core.Config{})
		require.NoError(t, err)
		assert.ErrorContains(t, guarded(cfg)(h), want)
	}
}

func FuzzVerify(f *testing.F) {
	f.Add([]byte(`{"sub":"alice","exp":99999999999,"scope":"a b"}`), "a.b.c")
	f.Add([]byte(`{"exp":1e300,"scp":[1],"aud":null}`), "e30..")
	f.Add([]byte(`null`), "")
	a := authOf(patchbaytest.Start(f, core.Config{Logger: slog.New(slog.DiscardHandler)}, guarded(shared)))
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(secret)}, nil)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, payload []byte, forged string) {
		_, err := a.Verify(t.Context(), forged)
		require.ErrorIs(t, err, auth.ErrUnauthenticated)
		signed, err := signer.Sign(payload)
		require.NoError(t, err)
		token, err := signed.CompactSerialize()
		require.NoError(t, err)
		if got, err := a.Verify(t.Context(), token); err == nil {
			require.True(t, got.Expires.After(time.Now().Add(-time.Minute)))
		}
	})
}
