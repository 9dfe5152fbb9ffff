package connect_test

import (
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	natscontext "github.com/patchbay-go/patchbay/plugins/context"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// operator has one account, and issues its users.
type operator struct {
	config  string
	account nkeys.KeyPair
}

func newOperator(limit ...func(*jwt.OperatorLimits)) operator {
	key, account := must(nkeys.CreateOperator()), must(nkeys.CreateAccount())
	id := must(account.PublicKey())
	claims := jwt.NewAccountClaims(id)
	for _, change := range limit {
		change(&claims.Limits)
	}
	return operator{account: account, config: fmt.Sprintf("operator: %q\nresolver: MEMORY\nresolver_preload: {%s: %q}\n",
		must(jwt.NewOperatorClaims(must(key.PublicKey())).Encode(key)), id, must(claims.Encode(key)))}
}

func (o operator) user(bearer bool) (token, seed core.Secret, creds []byte) {
	key := must(nkeys.CreateUser())
	claims := jwt.NewUserClaims(must(key.PublicKey()))
	claims.BearerToken = bearer
	text := must(claims.Encode(o.account))
	return core.Secret(text), core.Secret(must(key.Seed())), must(jwt.FormatUserConfig(text, must(key.Seed())))
}

func TestCredentials(t *testing.T) {
	key, stranger := must(nkeys.CreateUser()), must(must(nkeys.CreateUser()).Seed())
	seed, byKey := must(key.Seed()), fmt.Sprintf("authorization { users: [{nkey: %s}] }", must(key.PublicKey()))
	op := newOperator()
	token, userSeed, creds := op.user(false)
	bearer, _, _ := op.user(true)
	_, _, foreign := newOperator().user(false)

	for name, tc := range map[string]struct {
		server       string
		right, wrong connect.Config
	}{
		"password":      {`authorization { user: me, password: "p w" }`, connect.Config{User: "me", Password: "p w"}, connect.Config{User: "me", Password: "x"}},
		"token":         {`authorization { token: right }`, connect.Config{Token: "right"}, connect.Config{Token: "x"}},
		"nkey":          {byKey, connect.Config{NKey: tempFile(t, seed)}, connect.Config{NKey: tempFile(t, stranger)}},
		"windows nkey":  {byKey, connect.Config{NKey: tempFile(t, fromWindows(append(seed, '\n')))}, connect.Config{}},
		"seed":          {byKey, connect.Config{Seed: core.Secret(seed)}, connect.Config{Seed: core.Secret(stranger)}},
		"creds":         {op.config, connect.Config{Creds: tempFile(t, creds)}, connect.Config{Creds: tempFile(t, foreign)}},
		"windows creds": {op.config, connect.Config{Creds: tempFile(t, fromWindows(creds))}, connect.Config{}},
		"jwt and seed":  {op.config, connect.Config{JWT: token, Seed: userSeed}, connect.Config{JWT: token, Seed: core.Secret(stranger)}},
		"bearer":        {op.config, connect.Config{JWT: bearer}, connect.Config{JWT: token}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t, tc.server)
			tc.right.URL, tc.wrong.URL = s.URL(), s.URL()
			_, logged := dial(t, tc.right)
			assert.ErrorIs(t, dialError(t, tc.wrong), nats.ErrAuthorization)
			s.Restart()
			logged.await(t, "reconnected to NATS")
		})
	}
}

func TestUnusableCredentials(t *testing.T) {
	url := newServer(t, "").URL()
	seed := must(must(nkeys.CreateUser()).Seed())
	seedFile, accountFile := tempFile(t, seed), tempFile(t, must(must(nkeys.CreateAccount()).Seed()))
	for want, cfg := range map[string]connect.Config{
		"creds " + string(seedFile) + " holds no user JWT": {Creds: seedFile},
		"nkey " + string(accountFile) + " holds no user's": {NKey: accountFile},
		"creds: open absent.creds":                         {Creds: "absent.creds"},
		"seed is not a user's":                             {Seed: "nonsense"},
	} {
		cfg.URL = url
		err := dialError(t, cfg)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), string(seed))
	}
}

func TestRotatedCreds(t *testing.T) {
	before, after := newOperator(), newOperator()
	first, second := newServer(t, before.config), newServer(t, after.config)
	_, _, creds := before.user(false)
	file := tempFile(t, creds)
	nc, logged := dial(t, connect.Config{URL: first.URL() + "," + second.URL(), Creds: file})
	_, _, creds = after.user(false)
	write(t, file, creds)
	first.Stop()
	logged.await(t, "reconnected to NATS")
	assert.Equal(t, second.ID(), nc.ConnectedServerId())
}

func TestContextsUnderAnOperator(t *testing.T) {
	op := newOperator()
	url := newServer(t, op.config).URL()
	token, seed, creds := op.user(false)
	bearer, _, _ := op.user(true)
	t.Setenv("MY_CREDS", string(creds))
	for _, fields := range []string{
		fmt.Sprintf(`"creds": %q`, tempFile(t, creds)),
		fmt.Sprintf(`"creds": %q`, "file://"+tempFile(t, creds)),
		`"creds": "env://MY_CREDS"`,
		fmt.Sprintf(`"creds": "data:;base64,%s"`, base64.StdEncoding.EncodeToString(creds)),
		fmt.Sprintf(`"user_jwt": %q, "user_seed": %q`, string(token), string(seed)),
		fmt.Sprintf(`"user_jwt": %q`, string(bearer)),
	} {
		file := write(t, core.Path(t.TempDir()+"/op.json"), fmt.Appendf(nil, `{"url": %q, %s}`, url, fields))
		c, err := natscontext.Connect(t.Context(), string(file))
		require.NoError(t, err, fields)
		require.NoError(t, c.Close(t.Context()))
	}
}

func TestEmbeddedUnderAnOperator(t *testing.T) {
	op := newOperator()
	_, _, creds := op.user(false)
	source := embedded.Config{ConfigFile: tempFile(t, []byte(op.config+"jetstream: false"))}
	_, err := connect.Open(t.Context(), connect.Request{Name: "svc"}, source)
	require.ErrorContains(t, err, "needs nats.creds")

	c, _ := open(t, connect.Request{Config: connect.Config{Creds: tempFile(t, creds)}}, source)
	_, has := core.Decoration[connect.System](decorated(t, c))
	assert.False(t, has, "only the operator can issue a system user")
}
