// Package connect opens NATS connections from settings, and decides where a
// program's connection comes from: a URL, a nats CLI context or a server in
// the process.
package connect

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/wildcard"
)

// Config describes a connection. It is the nats section of a config file.
type Config struct {
	URL string `json:"url" mask:"url" doc:"Servers, separated by commas: nats://, tls://, ws:// or wss://."`

	User     string      `json:"user" doc:"User name."`
	Password core.Secret `json:"password" doc:"The user's password."`
	Token    core.Secret `json:"token" doc:"Authentication token."`
	NKey     core.Path   `json:"nkey" doc:"File with a user's nkey seed."`
	Creds    core.Path   `json:"creds" doc:"Credentials file with a user's JWT and seed; read again on each reconnect."`
	JWT      core.Secret `json:"jwt" doc:"A user's JWT; without seed, a bearer token."`
	Seed     core.Secret `json:"seed" doc:"A user's nkey seed, with jwt or alone."`

	TLS TLS `json:"tls" doc:"TLS. Any setting here requires it of the server."`

	ConnectTimeout time.Duration `json:"connect_timeout" default:"5s" doc:"Time to reach one server, and again to shake hands with it."`
	ReconnectWait  time.Duration `json:"reconnect_wait" default:"1s" doc:"Pause after every server has been tried; up to half as much is added at random."`
	PingInterval   time.Duration `json:"ping_interval" default:"10s" doc:"Time between pings."`
	MaxPingsOut    int           `json:"max_pings_out" default:"2" doc:"Unanswered pings after which the link counts as dead."`

	InboxPrefix string `json:"inbox_prefix" default:"_INBOX" doc:"Prefix of every reply subject."`
	SocksProxy  string `json:"socks_proxy" mask:"url" doc:"SOCKS5 proxy, as socks5://user:password@host:port. It also resolves the servers' names."`
	Compression bool   `json:"compression" doc:"Ask for WebSocket compression."`

	JetStreamDomain    string `json:"jetstream_domain" doc:"JetStream domain, as across a leaf link. It beats jetstream_api_prefix."`
	JetStreamAPIPrefix string `json:"jetstream_api_prefix" doc:"Subject prefix of a JetStream API imported from another account."`
}

// TLS names the files for TLS and mutual TLS. They are read again on each
// reconnect. The server's certificate is always verified.
type TLS struct {
	CA   core.Path `json:"ca" doc:"PEM file of the authorities to trust, in place of the system's."`
	Cert core.Path `json:"cert" doc:"PEM file with the client's certificate chain."`
	Key  core.Path `json:"key" doc:"PEM file with the client's private key."`

	KeyStore           core.Path   `json:"key_store" doc:"PKCS#12 file with the client's key and certificate chain, in place of cert and key."`
	KeyStorePassword   core.Secret `json:"key_store_password" doc:"The key store's password."`
	TrustStore         core.Path   `json:"trust_store" doc:"PKCS#12 file of the authorities to trust, in place of the system's."`
	TrustStorePassword core.Secret `json:"trust_store_password" doc:"The trust store's password."`

	ServerName     string `json:"server_name" doc:"Name that the server's certificate must have, if not the URL's host."`
	HandshakeFirst bool   `json:"handshake_first" doc:"Begin with the TLS handshake, for a server with handshake_first."`
}

// Validate reports settings that cannot work. It reads no file.
func (c Config) Validate() error {
	var errs []error
	refuse := func(wrong bool, format string, args ...any) {
		if wrong {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	refuse(c.Password != "" && c.User == "", "password needs user")
	refuse(c.Creds != "" && (c.NKey != "" || c.JWT != "" || c.Seed != ""), "creds cannot be combined with nkey, jwt or seed")
	refuse(c.NKey != "" && (c.JWT != "" || c.Seed != ""), "nkey cannot be combined with jwt or seed")
	refuse((c.TLS.Cert == "") != (c.TLS.Key == ""), "tls.cert and tls.key need each other")
	refuse(c.TLS.Cert != "" && c.TLS.KeyStore != "", "tls.cert cannot be combined with tls.key_store")
	refuse(c.TLS.KeyStorePassword != "" && c.TLS.KeyStore == "", "tls.key_store_password needs tls.key_store")
	refuse(c.TLS.TrustStorePassword != "" && c.TLS.TrustStore == "", "tls.trust_store_password needs tls.trust_store")
	refuse(min(c.ConnectTimeout, c.ReconnectWait, c.PingInterval) < 0 || c.MaxPingsOut < 0,
		"connect_timeout, reconnect_wait, ping_interval and max_pings_out cannot be negative")
	refuse(!isPrefix(c.InboxPrefix), "inbox_prefix %q is not a subject without wildcards", c.InboxPrefix)
	refuse(!isPrefix(strings.TrimSuffix(c.JetStreamAPIPrefix, ".")),
		"jetstream_api_prefix %q is not a subject without wildcards", c.JetStreamAPIPrefix)
	refuse(!isPrefix(c.JetStreamDomain) || strings.Contains(c.JetStreamDomain, "."),
		"jetstream_domain %q cannot hold dots, wildcards or white space", c.JetStreamDomain)
	_, proxyErr := parseProxy(c.SocksProxy)
	return errors.Join(append(errs, checkServers(c.URL), proxyErr)...)
}

// HasCredentials reports whether any are set, other than a client certificate or inside the URL.
func (c Config) HasCredentials() bool {
	return c.User != "" || c.Token != "" || c.NKey != "" || c.Creds != "" || c.JWT != "" || c.Seed != ""
}

// isPrefix reports whether s is empty or can begin a literal subject.
func isPrefix(s string) bool {
	_, err := wildcard.Check(s)
	return s == "" || err == nil && !strings.ContainsAny(s, "*>")
}

// JetStream says where the JetStream API is. It decorates hosts whose
// connection names a domain or a prefix. At most one field is set.
type JetStream struct {
	Domain, APIPrefix string
}

// Prefix returns what the API's subjects start with, for core.Config.JetStreamPrefix. It is "" for the default.
func (js JetStream) Prefix() string {
	if js.Domain != "" {
		return "$JS." + js.Domain + ".API"
	}
	return strings.TrimSuffix(js.APIPrefix, ".")
}

// JetStream returns where these settings place the JetStream API.
func (c Config) JetStream() JetStream {
	if c.JetStreamDomain != "" {
		return JetStream{Domain: c.JetStreamDomain}
	}
	return JetStream{APIPrefix: c.JetStreamAPIPrefix}
}
