package connect_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

type identity struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// issue signs a certificate for 127.0.0.1 and nats.test. Without an issuer it signs itself.
func issue(issuer *identity, isCA bool) identity {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: isCA, BasicConstraintsValid: true, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{"nats.test"},
	}
	if issuer == nil {
		issuer = &identity{template, key}
	}
	return identity{must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, issuer.cert, key.Public(), issuer.key)))), key}
}

func (id identity) certPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: id.cert.Raw})
}

func (id identity) keyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(id.key))})
}

// pki has an intermediate, so a client gets in only by sending its whole chain.
type pki struct{ root, middle, client identity }

func newPKI() pki {
	root := issue(nil, true)
	middle := issue(&root, true)
	return pki{root, middle, issue(&middle, false)}
}

func (p pki) serverTLS(mutual bool) *tls.Config {
	id := issue(&p.root, false)
	cfg := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{id.cert.Raw}, PrivateKey: id.key}}}
	if mutual {
		cfg.ClientAuth, cfg.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		cfg.ClientCAs.AddCert(p.root.cert)
	}
	return cfg
}

func (p *pki) serve(mutual bool) patchbaytest.ServerOption {
	return patchbaytest.Options(func(o *server.Options) { o.TLSConfig, o.TLSTimeout = p.serverTLS(mutual), wait.Seconds() })
}

func (p pki) pemFiles(t *testing.T, dir core.Path, save func([]byte) []byte) connect.TLS {
	return connect.TLS{
		CA:   write(t, dir+"/ca.pem", save(p.root.certPEM())),
		Cert: write(t, dir+"/cert.pem", save(append(p.client.certPEM(), p.middle.certPEM()...))),
		Key:  write(t, dir+"/key.pem", save(p.client.keyPEM())),
	}
}

func (p pki) stores(t *testing.T, dir core.Path, e *pkcs12.Encoder) connect.TLS {
	return connect.TLS{
		KeyStore:         write(t, dir+"/key.p12", must(e.Encode(p.client.key, p.client.cert, []*x509.Certificate{p.middle.cert}, "kéy"))),
		TrustStore:       write(t, dir+"/trust.p12", must(e.EncodeTrustStore([]*x509.Certificate{p.root.cert}, "trust"))),
		KeyStorePassword: "kéy", TrustStorePassword: "trust",
	}
}

func unchanged(data []byte) []byte { return data }

func TestServerIsVerified(t *testing.T) {
	p := newPKI()
	url, ca := newServer(t, "", p.serve(false)).URL(), tempFile(t, p.root.certPEM())
	nc, _ := dial(t, connect.Config{URL: url, TLS: connect.TLS{CA: ca, ServerName: "nats.test"}})
	state, err := nc.TLSConnectionState()
	require.NoError(t, err)
	assert.NotEmpty(t, state.VerifiedChains)

	for _, settings := range []connect.TLS{{}, {CA: tempFile(t, newPKI().root.certPEM())}, {CA: ca, ServerName: "other.test"}} {
		var unverified *tls.CertificateVerificationError
		assert.ErrorAs(t, dialError(t, connect.Config{URL: url, TLS: settings}), &unverified)
	}
	assert.ErrorIs(t, dialError(t, connect.Config{URL: newServer(t, "").URL(), TLS: connect.TLS{CA: ca}}), nats.ErrSecureConnWanted)
}

func TestHandshakeFirst(t *testing.T) {
	p := newPKI()
	s := newServer(t, "", p.serve(false), patchbaytest.Options(func(o *server.Options) { o.TLSHandshakeFirst = true }))
	nc, _ := dial(t, connect.Config{URL: s.URL(), TLS: connect.TLS{CA: tempFile(t, p.root.certPEM()), HandshakeFirst: true}})
	assert.True(t, nc.TLSRequired())
}

func TestMutualTLSAndRotation(t *testing.T) {
	for name, files := range map[string]func(pki, *testing.T, core.Path) connect.TLS{
		"PEM":            func(p pki, t *testing.T, dir core.Path) connect.TLS { return p.pemFiles(t, dir, unchanged) },
		"windows PEM":    func(p pki, t *testing.T, dir core.Path) connect.TLS { return p.pemFiles(t, dir, fromWindows) },
		"PKCS#12":        func(p pki, t *testing.T, dir core.Path) connect.TLS { return p.stores(t, dir, pkcs12.Modern2023) },
		"legacy PKCS#12": func(p pki, t *testing.T, dir core.Path) connect.TLS { return p.stores(t, dir, pkcs12.LegacyDES) },
	} {
		t.Run(name, func(t *testing.T) {
			p, dir := newPKI(), core.Path(t.TempDir())
			s, settings := newServer(t, "", p.serve(true)), files(p, t, dir)
			_, logged := dial(t, connect.Config{URL: s.URL(), TLS: settings})

			settings.Cert, settings.Key, settings.KeyStore, settings.KeyStorePassword = "", "", "", ""
			assert.Error(t, dialError(t, connect.Config{URL: s.URL(), TLS: settings}), "without a certificate")

			p = newPKI()
			s.Restart()
			logged.await(t, "cannot reconnect")
			assert.NotContains(t, logged.String(), "reconnected")
			files(p, t, dir)
			logged.await(t, "reconnected to NATS")
		})
	}
}

func TestEmbeddedServerWithMutualTLS(t *testing.T) {
	p := newPKI()
	id, client := issue(&p.root, false), p.pemFiles(t, core.Path(t.TempDir()), unchanged)
	files := fmt.Sprintf("cert_file: %q, key_file: %q, ca_file: %q, timeout: 20", tempFile(t, id.certPEM()), tempFile(t, id.keyPEM()), client.CA)
	for _, config := range []string{
		"tls { verify: true, " + files + " }",
		"tls { verify: true, handshake_first: true, " + files + " }",
		"tls { verify_and_map: true, " + files + " }\nauthorization { users: [{user: nats.test}] }",
	} {
		source := embedded.Config{Listen: "0", StoreDir: core.Path(t.TempDir()), ConfigFile: tempFile(t, []byte(config))}
		c, _ := open(t, connect.Request{}, source)
		s, _ := embedded.From(decorated(t, c))
		client.HandshakeFirst = strings.Contains(config, "handshake_first")
		dial(t, connect.Config{URL: s.URL(), TLS: client})

		source.Listen = "0.0.0.0:4222" // checked, never opened
		_, err := embedded.New(must(core.New(core.Config{})), source)
		assert.NoError(t, err, "a client certificate is authentication")
	}
}

func TestUnusableTLSFiles(t *testing.T) {
	p, dir, url := newPKI(), core.Path(t.TempDir()), newServer(t, "").URL()
	pems, stores := p.pemFiles(t, dir, unchanged), p.stores(t, dir, pkcs12.Modern2023)
	mismatched := tempFile(t, must(pkcs12.Modern2023.Encode(p.root.key, p.client.cert, nil, "")))
	for _, tc := range []struct {
		settings connect.TLS
		file     core.Path
		remedy   string
	}{
		{connect.TLS{KeyStore: stores.KeyStore, KeyStorePassword: "hunter2"}, stores.KeyStore, "set tls.key_store_password"},
		{connect.TLS{TrustStore: stores.TrustStore}, stores.TrustStore, "set tls.trust_store_password"},
		{connect.TLS{KeyStore: stores.TrustStore, KeyStorePassword: "trust"}, stores.TrustStore, "openssl pkcs12 -export"},
		{connect.TLS{KeyStore: pems.Cert}, pems.Cert, "openssl pkcs12 -export"},
		{connect.TLS{KeyStore: mismatched}, mismatched, "does not belong to its key"},
		{connect.TLS{TrustStore: stores.KeyStore, TrustStorePassword: "kéy"}, stores.KeyStore, "keytool -importcert"},
		{connect.TLS{CA: stores.TrustStore}, stores.TrustStore, "goes under tls.trust_store"},
		{connect.TLS{Cert: pems.CA, Key: pems.Key}, pems.CA, "does not match"},
		{connect.TLS{KeyStore: dir + "/absent"}, dir + "/absent", "tls.key_store: open"},
	} {
		err := dialError(t, connect.Config{URL: url, TLS: tc.settings})
		assert.ErrorContains(t, err, string(tc.file))
		assert.ErrorContains(t, err, tc.remedy)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestANewHostRenewsTheEmbeddedServersCertificates(t *testing.T) {
	dir, port, wsPort := core.Path(t.TempDir()), patchbaytest.Port(t), patchbaytest.Port(t)
	save := func(p pki) connect.TLS {
		id := issue(&p.root, false)
		write(t, dir+"/server.pem", append(id.certPEM(), id.keyPEM()...))
		write(t, dir+"/clients.pem", p.root.certPEM())
		return p.pemFiles(t, core.Path(t.TempDir()), unchanged)
	}
	block := fmt.Sprintf(`tls { cert_file: "%s/server.pem", key_file: "%[1]s/server.pem", ca_file: "%[1]s/clients.pem", verify: true, timeout: 30 }`, dir)
	cfg := embedded.Config{StoreDir: dir, ConfigFile: write(t, dir+"/nats.conf",
		fmt.Appendf(nil, "listen: 127.0.0.1:%d\n%s\nwebsocket { listen: 127.0.0.1:%d\n%[2]s }", port, block, wsPort))}
	url, wsURL := fmt.Sprint("tls://127.0.0.1:", port), fmt.Sprint("wss://127.0.0.1:", wsPort)
	before := save(newPKI())
	c, _ := open(t, connect.Request{}, cfg)
	early, _ := dial(t, connect.Config{URL: url, TLS: before})
	js := must(jetstream.New(c.Conn))
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "kept"})
	require.NoError(t, err)

	for range 2 {
		after := save(newPKI())
		require.Error(t, dialError(t, connect.Config{URL: url, TLS: after}))
		host := must(c.NewHost(core.Config{Name: "svc"}))
		server := must(embedded.New(host, cfg))
		require.NoError(t, errors.Join(host.Start(t.Context()), host.Stop(t.Context())))
		dial(t, connect.Config{URL: url, TLS: after})
		dial(t, connect.Config{URL: wsURL, TLS: after})
		must(server.System(t.Context())).Close()
	}
	_, err = js.Publish(t.Context(), "kept", nil)
	require.NoError(t, errors.Join(err, early.Flush()))
	assert.Zero(t, c.Conn.Stats().Reconnects+early.Stats().Reconnects)
}
