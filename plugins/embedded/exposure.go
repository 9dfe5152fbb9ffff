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
	// WebSocket and MQTT take the clients' rules unless they have their own.
	ownOrClients := func(noAuthUser, user, token string) bool {
		return noAuthUser == "" && (user != "" || token != "" || clients)
	}
	ws, mqtt, leaf := &o.Websocket, &o.MQTT, &o.LeafNode
	// Leaf nodes can also come in by the WebSocket port, under their own rules.
	leaves := leaf.Username != "" || leaf.Nkey != "" || len(leaf.Users) > 0 || clients
	const inFile = "add authorization or TLS with verify to it in config_file"

	var errs []error
	for _, l := range []struct {
		name, host   string
		open, guards bool
		tls          *tls.Config
		remedy       string
	}{
		{"client", o.Host, !o.DontListen, clients, o.TLSConfig, "set user and password, or token (in config_file, users and no no_auth_user)"},
		{"websocket", ws.Host, ws.Port != 0, ownOrClients(ws.NoAuthUser, ws.Username, ws.Token) && (leaf.Port == 0 || leaves), ws.TLSConfig, inFile},
		{"mqtt", mqtt.Host, mqtt.Port != 0, ownOrClients(mqtt.NoAuthUser, mqtt.Username, mqtt.Token), mqtt.TLSConfig, inFile},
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
