package patchbaytest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/url"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/conf"
	"github.com/nats-io/nats-server/v2/server"
	"golang.org/x/mod/semver"
)

// BinaryVariable names the environment variable that holds the path of a nats-server
// program. If it is set, every Server runs that program in place of the library.
const BinaryVariable = "PATCHBAYTEST_SERVER"

var binaryVersion = sync.OnceValues(func() (string, error) {
	out, err := exec.Command(os.Getenv(BinaryVariable), "--version").Output() //nolint:gosec // the user names the program
	return strings.TrimSpace(strings.TrimPrefix(string(out), "nats-server:")), err
})

func usesBinary() bool { return os.Getenv(BinaryVariable) != "" }

// ServerIsAtLeast reports whether the servers that a test starts have a version, such as "2.11", or a later one.
func ServerIsAtLeast(t testing.TB, version string) bool {
	t.Helper()
	have := "v" + server.VERSION
	if usesBinary() {
		var err error
		have, err = binaryVersion()
		must(t, "asking "+BinaryVariable+" for its version", err)
	}
	if !semver.IsValid(have) || !semver.IsValid("v"+version) {
		t.Fatalf("cannot compare the server's version %q with %q", have, version)
	}
	return semver.Compare(have, "v"+version) >= 0
}

// NeedsServer skips the test on servers before the version that brought a feature.
func NeedsServer(t testing.TB, version, feature string) {
	t.Helper()
	if !ServerIsAtLeast(t, version) {
		t.Skipf("needs nats-server %s for %s", version, feature)
	}
}

// NeedsGoAPI skips the test if servers run as programs. It is for tests that
// use more of a Server than works with BinaryVariable.
func NeedsGoAPI(t testing.TB) {
	t.Helper()
	if usesBinary() {
		t.Skip("needs the server's Go API")
	}
}

// configFile is a config file for a server that runs as a program.
type configFile map[string]any

// follow takes in what one ServerOption did. It skips the test if a file cannot say that.
func (c configFile) follow(t testing.TB, before, after server.Options) {
	t.Helper()
	if after.ConfigFile != before.ConfigFile {
		parsed, err := conf.ParseFile(after.ConfigFile)
		must(t, "reading the server's config", err)
		checked, err := conf.ParseFileWithChecks(after.ConfigFile)
		must(t, "reading the server's config", err)
		for key, value := range parsed {
			if token, ok := checked[key].(interface{ IsUsedVariable() bool }); ok && token.IsUsedVariable() {
				continue // its uses are filled in, and the server would now take it for an unknown key
			}
			if block, ok := value.(map[string]any); ok {
				for name, value := range block {
					c.block(key)[name] = value
				}
			} else {
				c[key] = value
			}
		}
	} else if !reflect.DeepEqual(unwritten(before), unwritten(after)) {
		NeedsGoAPI(t)
	}
}

// unwritten returns the options without those that text writes.
func unwritten(o server.Options) server.Options {
	for _, port := range ports(&o) {
		*port = 0
	}
	o.ServerName, o.Tags, o.MaxPayload, o.LameDuckDuration, o.LameDuckGracePeriod = "", nil, 0, 0, 0
	o.JetStream, o.StoreDir, o.JetStreamDomain, o.SyncAlways = false, "", "", false
	o.Cluster.Name, o.Cluster.Host, o.Cluster.Advertise, o.Routes = "", "", "", nil
	o.LeafNode.Host, o.LeafNode.Advertise, o.LeafNode.Remotes, o.LeafNode.ReconnectInterval = "", "", nil, 0
	o.Gateway.Name, o.Gateway.Host, o.Gateway.Advertise, o.Gateway.Gateways = "", "", "", nil
	return o
}

// text returns the file, with the options that were given in Go.
func (c configFile) text(o *server.Options) ([]byte, error) {
	c.listen(o.Port, "server_name", o.ServerName, "server_tags", []string(o.Tags), "max_payload", o.MaxPayload)
	c["http"] = loopback(o.HTTPPort)
	if grace := o.LameDuckGracePeriod.Abs(); grace > 0 {
		// A file cannot shorten the duration, but a server with few clients ends sooner.
		c["lame_duck_grace_period"] = grace.String()
	}
	if !o.JetStream {
		c["jetstream"] = false
	} else if c.block("jetstream").set("store_dir", o.StoreDir, "domain", o.JetStreamDomain); o.SyncAlways {
		c.block("jetstream")["sync_interval"] = "always"
	}
	if o.Websocket.Port != 0 {
		c.block("websocket").listen(o.Websocket.Port)
	}
	if o.Cluster.Port != 0 {
		c.block("cluster").listen(o.Cluster.Port, "name", o.Cluster.Name, "advertise", o.Cluster.Advertise, "routes", texts(o.Routes))
	}
	if o.LeafNode.Port != 0 {
		c.block("leafnodes").listen(o.LeafNode.Port, "advertise", o.LeafNode.Advertise)
	}
	if len(o.LeafNode.Remotes) > 0 && c.block("leafnodes")["remotes"] == nil {
		var remotes []configFile
		for _, remote := range o.LeafNode.Remotes {
			remotes = append(remotes, configFile{}.set("urls", texts(remote.URLs), "account", remote.LocalAccount))
		}
		c.block("leafnodes").set("remotes", remotes, "reconnect", int(cmp.Or(o.LeafNode.ReconnectInterval/time.Second, 1)))
	}
	if o.Gateway.Port != 0 {
		var remotes []configFile
		for _, remote := range o.Gateway.Gateways {
			remotes = append(remotes, configFile{"name": remote.Name, "urls": texts(remote.URLs)})
		}
		c.block("gateway").listen(o.Gateway.Port, "name", o.Gateway.Name, "advertise", o.Gateway.Advertise, "gateways", remotes)
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", " ")
	err := encoder.Encode(c)
	return text.Bytes(), err
}

// block returns the block under key, which it makes if there is none.
func (c configFile) block(key string) configFile {
	if _, ok := c[key].(configFile); !ok {
		c[key] = configFile{}
	}
	return c[key].(configFile)
}

// set takes keys and values in turn, and leaves out zero values.
func (c configFile) set(pairs ...any) configFile {
	for pair := range slices.Chunk(pairs, 2) {
		if !reflect.ValueOf(pair[1]).IsZero() {
			c[pair[0].(string)] = pair[1]
		}
	}
	return c
}

func (c configFile) listen(port int, pairs ...any) {
	delete(c, "host")
	delete(c, "port")
	c.set(pairs...)["listen"] = loopback(port)
}

func texts(urls []*url.URL) (list []string) {
	for _, u := range urls {
		list = append(list, u.String())
	}
	return list
}
