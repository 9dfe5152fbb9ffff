package embedded_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

const onlySystemUsers = "accounts { SYS: { users: [{user: sys, password: pw}] } }\nsystem_account: SYS\n"

func TestExposure(t *testing.T) {
	const login = "authorization { user: me, password: pw }\n"
	for _, tc := range []struct {
		cfg           embedded.Config
		file, refused string
	}{
		{cfg: embedded.Config{Listen: "4222"}},
		{cfg: embedded.Config{Listen: "localhost:4222"}},
		{cfg: embedded.Config{Listen: "[::1]:4222"}},
		{cfg: embedded.Config{Listen: ":4222"}, refused: "client"},
		{cfg: embedded.Config{Listen: "[::]:4222"}, refused: "client"},
		{cfg: embedded.Config{Listen: "example.com:4222"}, refused: "client"},
		{cfg: embedded.Config{Listen: "0.0.0.0:4222", Token: "t"}},
		{cfg: embedded.Config{Listen: "0.0.0.0:4222", User: "me", Password: "pw"}},
		{file: "port: 4222", refused: "client"},
		{file: login + "port: 4222\nhttp_port: 8222"},
		{file: onlySystemUsers + "port: 4222", refused: "client"},
		{file: "authorization { users: [{user: me, password: pw}] }\nno_auth_user: me\nport: 4222", refused: "client"},
		{file: "websocket { port: 8080, no_tls: true }", refused: "websocket"},
		{file: login + "websocket { port: 8080, no_tls: true }"},
		{file: "server_name: a\nmqtt { port: 1883 }", refused: "mqtt"},
		{file: "leafnodes { port: 7422 }", refused: "leafnodes"},
		{file: "leafnodes { port: 7422, " + login + "}"},
		{file: login + "cluster { port: 6222 }", refused: "cluster"},
		{file: "cluster { port: 6222, " + login + "}"},
		{file: login + "gateway { name: a, port: 7222 }", refused: "gateway"},
		{file: login + "http: 0.0.0.0:8222", refused: "monitoring"},
		{file: login + "port: 4222\nprof_port: 6060", refused: "profiling"},
	} {
		err := validate(t, tc.cfg, tc.file)
		if tc.refused == "" {
			assert.NoError(t, err, "%+v", tc)
		} else {
			assert.ErrorContains(t, err, "the "+tc.refused+" port", "%+v", tc)
		}
	}
}

func TestOtherProcesses(t *testing.T) {
	const two = "accounts { A: { users: [{user: a, password: pw}] }, B: { users: [{user: b, password: pw}] } }"
	for name, tc := range map[string]struct {
		cfg   embedded.Config
		file  string
		login nats.Option // nil if anyone may connect
	}{
		"open":              {},
		"user":              {cfg: embedded.Config{User: "me", Password: "pw"}, login: nats.UserInfo("me", "pw")},
		"token":             {cfg: embedded.Config{Token: "t"}, login: nats.Token("t")},
		"file's user":       {file: "authorization { user: me, password: pw }", login: nats.UserInfo("me", "pw")},
		"file's users":      {file: "authorization { users: [{user: me, password: pw}] }", login: nats.UserInfo("me", "pw")},
		"file's token":      {file: "authorization { token: t1 }", login: nats.Token("t1")},
		"only system users": {file: onlySystemUsers},
		"one account":       {file: "accounts { A: { users: [{user: a, password: pw}] } }", login: nats.UserInfo("a", "pw")},
		"chosen account":    {cfg: embedded.Config{Account: "B"}, file: two, login: nats.UserInfo("b", "pw")},
		"from Windows":      {file: "\ufeffauthorization {\r\n\r\n  token: t1\r\n}\r\n", login: nats.Token("t1")},
	} {
		t.Run(name, func(t *testing.T) {
			tc.cfg.Listen = "0"
			s := start(t, tc.cfg, tc.file)
			hostOn(t, s, "server", addPing)
			if tc.login != nil {
				_, err := nats.Connect(s.URL())
				require.ErrorIs(t, err, nats.ErrAuthorization)
				for _, wrong := range []nats.Option{nats.UserInfo("me", ""), nats.UserInfo("me", "other"), nats.Token("other")} {
					_, err = nats.Connect(s.URL(), wrong)
					require.ErrorIs(t, err, nats.ErrAuthorization)
				}
			}
			nc, err := nats.Connect(s.URL(), tc.login, nats.Timeout(wait))
			require.NoError(t, err)
			t.Cleanup(nc.Close)
			awaitPong(t, patchbaytest.Start(t, core.Config{Name: "caller", Conn: nc}))
			assert.False(t, s.NATS().NonceRequired(), "older clients give up on a nonce that they cannot sign")
			_, err = nc.Request(varz, nil, wait)
			require.ErrorIs(t, err, nats.ErrNoResponders)

			system, err := s.System(t.Context())
			require.NoError(t, err)
			_, err = system.Request(varz, nil, wait)
			require.NoError(t, err)
			_, err = nats.Connect(s.URL(), nats.UserInfo(system.Opts.User, system.Opts.Password))
			assert.ErrorIs(t, err, nats.ErrAuthorization, "the process's own users work only inside it")
		})
	}
	assert.ErrorContains(t, validate(t, embedded.Config{}, two), "one of: A, B")
}

func TestTheProcessGetsPastOtherKindsOfLogin(t *testing.T) {
	account, err := nkeys.CreateAccount()
	require.NoError(t, err)
	issuer, err := account.PublicKey()
	require.NoError(t, err)

	web := httptest.NewTLSServer(nil) // for its certificate
	web.Close()
	key, err := x509.MarshalPKCS8PrivateKey(web.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	both := filepath.Join(t.TempDir(), "server.pem")
	require.NoError(t, os.WriteFile(both, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))

	for name, file := range map[string]string{
		"callout":        fmt.Sprintf("authorization { user: me, password: pw, auth_callout { issuer: %s, auth_users: [me] } }", issuer),
		"verify":         fmt.Sprintf("tls { cert_file: %[1]q, key_file: %[1]q, ca_file: %[1]q, verify: true }", both),
		"verify_and_map": fmt.Sprintf("tls { cert_file: %[1]q, key_file: %[1]q, ca_file: %[1]q, verify_and_map: true }\nauthorization { users: [{user: me}] }", both),
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, embedded.Config{Listen: "0"}, file)
			hostOn(t, s, "server", addPing)
			awaitPong(t, hostOn(t, s, "caller"))
			_, err := s.System(t.Context())
			require.NoError(t, err)
		})
	}
}
