package auth_test

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	jose "github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/auth"
)

func TestMain(m *testing.M) {
	trustTestServers()
	leaktest.Main(m)
}

const (
	secret         = "a secret for tests that is long enough for each of the three algorithms"
	patience, tick = 20 * time.Second, 5 * time.Millisecond
)

type (
	setup  = patchbaytest.Setup
	claims = map[string]any
)

var shared = auth.Config{Secret: secret}

func guarded(cfg auth.Config) setup {
	return func(h *core.Host) error {
		_, err := auth.New(h, cfg)
		return err
	}
}

func authOf(h *core.Host) *auth.Auth {
	a, _ := auth.From(h)
	return a
}

func subject(ctx context.Context) string {
	if c, ok := auth.ClaimsFrom(ctx); ok {
		return c.Subject
	}
	return "nobody"
}

// who answers with the subject of its caller.
func who(pattern string, opts ...core.RouteOption) setup {
	return func(h *core.Host) error {
		_, err := h.Add(pattern, func(ctx context.Context, _ *core.Request) (any, error) { return subject(ctx), nil }, opts...)
		return err
	}
}

// sign returns a token for alice that lasts an hour, with changes. A nil drops a claim.
func sign(t testing.TB, algorithm jose.SignatureAlgorithm, key any, changes ...claims) string {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, nil)
	require.NoError(t, err)
	all := claims{"sub": "alice", "exp": time.Now().Add(time.Hour).Unix()}
	for _, change := range changes {
		maps.Copy(all, change)
	}
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	token, err := jwt.Signed(signer).Claims(all).Serialize()
	require.NoError(t, err)
	return token
}

func tokenWith(t testing.TB, scopes string) string {
	return sign(t, jose.HS256, []byte(secret), claims{"scope": scopes})
}

func file(t *testing.T, text string) core.Path {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return core.Path(path)
}
