package embedded

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
)

// checkExposure refuses each port that is open beyond loopback to anyone. It
// takes options that server.NewServer has completed, since that can add an
// anonymous user of its own.
func checkExposure(o *server.Options) error {
	// With the process's own users in place, only these let strangers in.
	clients := o.NoAuthUser == "" && o.DefaultSentinel == ""
	ws, mqtt, leaf := &o.Websocket, &o.MQTT, &o.LeafNode
	leaves := leaf.Username != "" || leaf.Nkey != "" || len(leaf.Users) > 0 || clients
	const (
		addUsers = "set user and password, or token, or give config_file an authorization block and no anonymous user"
		inFile   = "add authorization or TLS with verify to it in config_file"
	)

	var errs []error
	for _, l := range []struct {
		name, host   string
		open, guards bool
		tls          *tls.Config
		remedy       string
	}{
		{"client", o.Host, !o.DontListen, clients, o.TLSConfig, addUsers},
		{"websocket", ws.Host, ws.Port != 0, clients && ws.NoAuthUser == "", ws.TLSConfig, addUsers},
		{"mqtt", mqtt.Host, mqtt.Port != 0, clients && mqtt.NoAuthUser == "", mqtt.TLSConfig, addUsers},
		{"leafnodes", leaf.Host, leaf.Port != 0, leaves, leaf.TLSConfig, inFile},
		{"cluster", o.Cluster.Host, o.Cluster.Port != 0, o.Cluster.Username != "", o.Cluster.TLSConfig, inFile},
		{"gateway", o.Gateway.Host, o.Gateway.Port != 0, o.Gateway.Username != "", o.Gateway.TLSConfig, inFile},
		{"monitoring", o.HTTPHost, o.HTTPPort != 0 || o.HTTPSPort != 0, false, nil, "monitor through the system account"},
		{"profiling", o.Host, o.ProfPort != 0, false, nil, "remove prof_port"},
	} {
		verified := l.tls != nil && l.tls.ClientAuth == tls.RequireAndVerifyClientCert && (l.name != "client" || !o.AllowNonTLS)
		if l.open && !l.guards && !verified && !isLoopback(l.host) {
			errs = append(errs, fmt.Errorf("the %s port on %s would be open to the network without authentication: listen on %s, or %s",
				l.name, l.host, loopback, l.remedy))
		}
	}
	return errors.Join(errs...)
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return err == nil && addr.IsLoopback() || strings.EqualFold(host, "localhost")
}
