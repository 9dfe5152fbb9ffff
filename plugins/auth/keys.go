package auth

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"sync"

	jose "github.com/go-jose/go-jose/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/patchbay-go/patchbay/core"
)

// maxRemembered bounds the payloads of remembered tokens, in bytes.
const maxRemembered = 4 << 20

// keySet is the keys of one moment, and the tokens that they have verified: a
// signature costs more than a whole call. Withdrawing a key forgets its tokens.
type keySet struct {
	keys []jose.JSONWebKey

	mu     sync.RWMutex
	tokens map[[sha256.Size]byte]*Claims
	size   int
}

func (s *keySet) verified(digest [sha256.Size]byte) *Claims {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.tokens[digest]
}

func (s *keySet) remember(digest [sha256.Size]byte, claims *Claims, size int) {
	const overhead = 64 // for each claim
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tokens == nil || s.size > maxRemembered {
		s.tokens, s.size = map[[sha256.Size]byte]*Claims{}, 0
	}
	s.tokens[digest], s.size = claims, s.size+size+overhead*(1+len(claims.all))
}

// open returns the payload if one of the keys has signed it.
func (s *keySet) open(signed *jose.JSONWebSignature) ([]byte, bool) {
	header := signed.Signatures[0].Protected
	for _, key := range s.keys {
		if differ(key.KeyID, header.KeyID) || differ(key.Algorithm, header.Algorithm) {
			continue
		}
		if payload, err := signed.Verify(key.Key); err == nil {
			return payload, true
		}
	}
	return nil, false
}

func differ(a, b string) bool { return a != "" && b != "" && a != b }

func readText(path core.Path) ([]byte, error) {
	data, err := os.ReadFile(string(path))
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	return data, err
}

func readPEM(path core.Path) (keys []jose.JSONWebKey, _ error) {
	data, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("public_key: %w", err)
	}
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		key, err := publicKeyIn(block)
		if err == nil {
			err = checkPublic(key)
		}
		if err != nil {
			return nil, fmt.Errorf("public_key: %s: block %d: %w", path, len(keys)+1, err)
		}
		keys = append(keys, jose.JSONWebKey{Key: key})
	}
	if keys == nil {
		return nil, fmt.Errorf("public_key: %s holds no PEM block, such as BEGIN PUBLIC KEY", path)
	}
	return keys, nil
}

func publicKeyIn(block *pem.Block) (any, error) {
	switch block.Type {
	case "PUBLIC KEY":
		return x509.ParsePKIXPublicKey(block.Bytes)
	case "RSA PUBLIC KEY":
		return x509.ParsePKCS1PublicKey(block.Bytes)
	case "CERTIFICATE":
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		return cert.PublicKey, nil
	}
	return nil, fmt.Errorf("%q is not a public key or a certificate", block.Type)
}

func checkPublic(key any) error {
	switch key := key.(type) {
	case *rsa.PublicKey:
		if key.N.BitLen() < 2048 {
			return errors.New("an RSA key needs at least 2048 bits")
		}
	case *ecdsa.PublicKey, ed25519.PublicKey:
	default:
		return errors.New("the key is not a public RSA, ECDSA or Ed25519 key")
	}
	return nil
}
