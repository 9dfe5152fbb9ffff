package connect

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/nats-io/nats.go"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/patchbay-go/patchbay/core"
)

// secure is a nats.Option. nats.go runs the loaders once now, and again for each handshake.
func (t TLS) secure(o *nats.Options) error {
	if t == (TLS{}) {
		return nil
	}
	o.Secure, o.TLSHandshakeFirst = true, t.HandshakeFirst
	o.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.ServerName}
	var certificate nats.TLSCertHandler
	var roots nats.RootCAsHandler
	if t.Cert != "" {
		certificate = t.pemCertificate
	} else if t.KeyStore != "" {
		certificate = t.storedCertificate
	}
	if t.CA != "" || t.TrustStore != "" {
		roots = t.roots
	}
	if certificate == nil && roots == nil {
		return nil
	}
	return nats.ClientTLSConfig(certificate, roots)(o)
}

func (t TLS) pemCertificate() (tls.Certificate, error) {
	chain, chainErr := readText("tls.cert", t.Cert)
	key, keyErr := readText("tls.key", t.Key)
	if err := errors.Join(chainErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	cert, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return cert, fmt.Errorf("tls.cert %s and tls.key %s must be a PEM certificate and its unencrypted key"+
			" (a PKCS#12 file goes under tls.key_store): %w", t.Cert, t.Key, err)
	}
	return cert, nil
}

func (t TLS) storedCertificate() (tls.Certificate, error) {
	const remedy = "make one with `openssl pkcs12 -export -in cert.pem -inkey key.pem`"
	data, err := os.ReadFile(string(t.KeyStore))
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("tls.key_store: %w", err)
	}
	key, leaf, issuers, err := pkcs12.DecodeChain(data, string(t.KeyStorePassword))
	if err == nil && !certifies(leaf, key) {
		err = errors.New("its first certificate does not belong to its key")
	}
	if err != nil {
		return tls.Certificate{}, storeError("tls.key_store", t.KeyStore, err, remedy)
	}
	cert := tls.Certificate{PrivateKey: key, Leaf: leaf, Certificate: [][]byte{leaf.Raw}}
	for _, issuer := range issuers {
		cert.Certificate = append(cert.Certificate, issuer.Raw)
	}
	return cert, nil
}

func certifies(cert *x509.Certificate, key crypto.PrivateKey) bool {
	signer, canSign := key.(crypto.Signer)
	public, canCompare := cert.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	return canSign && canCompare && public.Equal(signer.Public())
}

func (t TLS) roots() (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if t.CA != "" {
		text, err := readText("tls.ca", t.CA)
		if err != nil {
			return nil, err
		}
		if !pool.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("tls.ca %s holds no PEM certificate; a PKCS#12 file goes under tls.trust_store", t.CA)
		}
	}
	if t.TrustStore == "" {
		return pool, nil
	}
	const remedy = "make one with `keytool -importcert -storetype PKCS12`," +
		" or convert this one with `openssl pkcs12 -nokeys` and put the result under tls.ca"
	data, err := os.ReadFile(string(t.TrustStore))
	if err != nil {
		return nil, fmt.Errorf("tls.trust_store: %w", err)
	}
	certs, err := pkcs12.DecodeTrustStore(data, string(t.TrustStorePassword))
	if err == nil && len(certs) == 0 {
		err = errors.New("it holds no certificate")
	}
	if err != nil {
		return nil, storeError("tls.trust_store", t.TrustStore, err, remedy)
	}
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool, nil
}

func storeError(setting string, file core.Path, err error, remedy string) error {
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return fmt.Errorf("%s %s: the password is wrong; set %[1]s_password to the store's", setting, file)
	}
	return fmt.Errorf("%s %s is not a usable PKCS#12 store (%w); %s", setting, file, err, remedy)
}
