// Package embedded runs nats-server inside the process, with JetStream and a
// system account. It opens no port unless asked to, leaves signals alone and
// never exits the process.
package embedded

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

// Config describes the server. Where it and ConfigFile set the same thing, it wins.
type Config struct {
	Listen   string      `json:"listen" reload:"restart" doc:"Address for other processes, as host:port, or a port on 127.0.0.1. Port 0 picks a free one. Beyond loopback it needs authentication."`
	User     string      `json:"user" reload:"restart" doc:"User name that other processes must give."`
	Password core.Secret `json:"password" reload:"restart" doc:"That user's password."`
	Token    core.Secret `json:"token" reload:"restart" doc:"Token that other processes must give, in place of user and password."`

	StoreDir     core.Path     `json:"store_dir" reload:"restart" default:"~/.local/share/patchbay/<name>" doc:"Directory for JetStream's data, which one process at a time can use."`
	SyncInterval time.Duration `json:"sync_interval" reload:"restart" doc:"Sync to disk this often, not before each acknowledgement. A power failure can lose that much."`
	MaxPayload   core.Size     `json:"max_payload" reload:"restart" default:"1MiB" doc:"Largest message, at most 64MiB."`

	ConfigFile core.Path     `json:"config_file" reload:"restart" doc:"An ordinary nats-server config file, as for a cluster or a leaf node."`
	Account    string        `json:"account" reload:"restart" doc:"The host's account, where config_file has several."`
	LinkWait   time.Duration `json:"link_wait" reload:"restart" default:"5s" doc:"How long the start waits for leaf links, routes and JetStream's leader before it goes on without them."`
}

const (
	loopback       = "127.0.0.1"
	largestPayload = 64 << 20
)

func (c Config) check() error {
	var problem string
	switch {
	case (c.User == "") != (c.Password == ""):
		problem = "user and password need each other"
	case c.User != "" && c.Token != "":
		problem = "token cannot be combined with user"
	case c.SyncInterval < 0 || c.LinkWait < 0:
		problem = "sync_interval and link_wait cannot be negative"
	case c.MaxPayload < 0 || c.MaxPayload > largestPayload:
		problem = "max_payload must be at most 64MiB"
	default:
		return nil
	}
	return errors.New(problem)
}

// address splits Listen. An empty host is every interface, as in package net.
func (c Config) address() (host string, port int, err error) {
	address := c.Listen
	if !strings.Contains(address, ":") {
		address = loopback + ":" + address
	}
	host, digits, splitErr := net.SplitHostPort(address)
	number, parseErr := strconv.ParseUint(digits, 10, 16)
	if splitErr != nil || parseErr != nil {
		return "", 0, fmt.Errorf("listen %q is neither host:port nor a port", c.Listen)
	}
	return host, int(number), nil
}

// defaultStore does not depend on the working directory, so a service finds
// its data wherever it is started.
func defaultStore(name string) (string, error) {
	if !filepath.IsLocal(name) || name == "." || name != filepath.Base(name) {
		return "", fmt.Errorf("the name %q cannot name a directory; set store_dir", name)
	}
	data := os.Getenv("XDG_DATA_HOME")
	if !filepath.IsAbs(data) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("there is no default store (%w); set store_dir", err)
		}
		data = filepath.Join(home, ".local", "share")
	}
	return filepath.Join(data, "patchbay", name), nil
}
