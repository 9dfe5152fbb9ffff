package connect_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/patchbay-go/patchbay/connect"
)

func TestValidate(t *testing.T) {
	for want, cfg := range map[string]connect.Config{
		"password needs user":        {Password: "hunter2"},
		"creds cannot be combined":   {Creds: "a", NKey: "b"},
		"nkey cannot be combined":    {NKey: "a", Seed: "hunter2"},
		"need each other":            {TLS: connect.TLS{Cert: "a"}},
		"with tls.key_store":         {TLS: connect.TLS{Cert: "a", Key: "b", KeyStore: "c"}},
		"needs tls.key_store":        {TLS: connect.TLS{KeyStorePassword: "hunter2"}},
		"needs tls.trust_store":      {TLS: connect.TLS{TrustStorePassword: "hunter2"}},
		"cannot be negative":         {PingInterval: -1},
		`inbox_prefix "a."`:          {InboxPrefix: "a."},
		`inbox_prefix "a b"`:         {InboxPrefix: "a b"},
		`jetstream_api_prefix "a.>"`: {JetStreamAPIPrefix: "a.>"},
		`jetstream_domain "a.b"`:     {JetStreamDomain: "a.b"},
		"one of nats, tls, ws, wss":  {URL: "http://me:hunter2@a"},
		"one of socks5":              {SocksProxy: "http://me:hunter2@a"},
		"cannot mix":                 {URL: "ws://a,nats://b"},
		"names no server":            {URL: " , "},
		"percent-encoded":            {URL: "nats://me:hunter2/x@a"},
		"scheme://host:port":         {URL: "nats://me:hunter2,x@a"},
	} {
		err := cfg.Validate()
		if assert.ErrorContains(t, err, want) {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
	assert.NoError(t, connect.Config{}.Validate())
	assert.NoError(t, connect.Config{URL: "a, tls://b:1,[::1]:2,", InboxPrefix: "_in.me", JetStreamAPIPrefix: "js.api."}.Validate())
}

func TestMask(t *testing.T) {
	for in, want := range map[string]string{
		"":                           "",
		"nats://a:1":                 "nats://a:1",
		"nats://u:p@a, tls://tok@b":  "nats://****@a,tls://****@b",
		"u:p@a:1":                    "****@a:1",
		"nats://u:p,w@a":             "nats://****@a",
		"u:p://w@a":                  "****@a",
		"socks5://u:p@w@proxy:1080/": "socks5://****@proxy:1080/",
	} {
		assert.Equal(t, want, connect.Mask(in))
	}
}

func FuzzMask(f *testing.F) {
	f.Add("a,b@c/d://")
	f.Fuzz(func(t *testing.T, text string) {
		const secret = "hunter2"
		if strings.Contains(text, secret) {
			t.Skip()
		}
		encoded := "nats://" + url.UserPassword("me", text+secret).String() + "@a,nats://b"
		assert.NotContains(t, connect.Mask(encoded), secret)
		assert.NotContains(t, connect.Mask("nats://me:"+text+secret+"@a"), secret)
	})
}

func TestDomainBeatsAPIPrefix(t *testing.T) {
	assert.Equal(t, connect.JetStream{Domain: "hub"}, connect.Config{JetStreamDomain: "hub", JetStreamAPIPrefix: "js"}.JetStream())
	assert.Equal(t, connect.JetStream{APIPrefix: "js"}, connect.Config{JetStreamAPIPrefix: "js"}.JetStream())
}
