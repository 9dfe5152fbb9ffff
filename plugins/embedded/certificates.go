package embedded

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"github.com/nats-io/nats-server/v2/server"
)

// RenewCertificates reads the certificates, keys and authorities that the config file names,
// and uses them for new connections. Nothing else changes. A reload under package app calls it.
func (s *Server) RenewCertificates() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped != nil || !s.Running() {
		return errNotRunning
	}
	read, err := s.cfg.options()
	if err != nil {
		return err
	}
	next, changed := s.inEffect.Clone(), false
	fresh := tlsConfigs(read)
	for name, config := range tlsConfigs(next) {
		if from, ok := fresh[name]; ok && !sameCertificates(*config, *from) {
			renewed := (*config).Clone()
			renewed.Certificates, renewed.ClientCAs, renewed.RootCAs = (*from).Certificates, (*from).ClientCAs, (*from).RootCAs
			*config, changed = renewed, true
		}
	}
	if !changed {
		return nil
	}
	if err := s.nats.ReloadOptions(next); err != nil {
		return fmt.Errorf("renewing the certificates: %w", err)
	}
	s.inEffect = next
	s.log.Info("renewed the embedded NATS server's certificates")
	return nil
}

// tlsConfigs returns the fields of o that hold a TLS configuration, by a name for each.
func tlsConfigs(o *server.Options) map[string]**tls.Config {
	all := map[string]**tls.Config{
		"clients": &o.TLSConfig, "websocket": &o.Websocket.TLSConfig, "mqtt": &o.MQTT.TLSConfig,
		"cluster": &o.Cluster.TLSConfig, "gateway": &o.Gateway.TLSConfig, "leafnodes": &o.LeafNode.TLSConfig,
	}
	for _, remote := range o.Gateway.Gateways {
		all["gateway "+remote.Name] = &remote.TLSConfig
	}
	for i, remote := range o.LeafNode.Remotes {
		all[fmt.Sprint("leaf ", i, hostnames(remote.URLs))] = &remote.TLSConfig
	}
	maps.DeleteFunc(all, func(_ string, config **tls.Config) bool { return *config == nil })
	return all
}

func hostnames(urls []*url.URL) (names []string) {
	for _, u := range urls {
		names = append(names, u.Hostname())
	}
	slices.Sort(names)
	return names
}

func sameCertificates(a, b *tls.Config) bool {
	return a.ClientCAs.Equal(b.ClientCAs) && a.RootCAs.Equal(b.RootCAs) &&
		slices.EqualFunc(a.Certificates, b.Certificates, func(x, y tls.Certificate) bool {
			return slices.EqualFunc(x.Certificate, y.Certificate, bytes.Equal)
		})
}
