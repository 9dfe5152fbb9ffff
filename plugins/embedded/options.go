package embedded

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/nats-io/nats-server/v2/conf"
	"github.com/nats-io/nats-server/v2/server"
)

// options lays the settings over the config file, and both over the defaults.
func (c Config) options() (*server.Options, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	o := &server.Options{JetStream: true}
	if c.ConfigFile != "" {
		if err := readFile(o, string(c.ConfigFile)); err != nil {
			return nil, fmt.Errorf("config_file %s: %w", c.ConfigFile, err)
		}
	}
	o.NoSigs = true
	o.StoreDir = cmp.Or(string(c.StoreDir), o.StoreDir)
	o.MaxPayload = cmp.Or(int32(c.MaxPayload), o.MaxPayload)
	if c.SyncInterval != 0 {
		o.SyncInterval, o.SyncAlways = c.SyncInterval, false
	}
	o.SyncAlways = o.SyncAlways || o.SyncInterval == 0
	o.HTTPHost = cmp.Or(o.HTTPHost, loopback)
	return o, c.listen(o)
}

func (c Config) listen(o *server.Options) (err error) {
	switch {
	case c.Listen != "":
		o.Host, o.Port, err = c.address()
		o.Port = cmp.Or(o.Port, server.RANDOM_PORT)
	case o.Host != "" || o.Port != 0:
	case o.Cluster.Port != 0:
		// Without a client port nats-server never starts its routes.
		o.Host, o.Port, o.Cluster.NoAdvertise = loopback, server.RANDOM_PORT, true
	default:
		o.Host, o.DontListen = loopback, true
	}
	return err
}

func readFile(o *server.Options, file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	parse, process, source := conf.ParseFile, o.ProcessConfigFile, file
	if rest, marked := bytes.CutPrefix(text, []byte("\ufeff")); marked {
		// nats-server cannot read past the mark, and finds included files only from a file.
		if bytes.Contains(rest, []byte("include")) {
			return errors.New("a file that includes others must be saved without a byte-order mark")
		}
		parse, process, source = conf.Parse, o.ProcessConfigString, string(rest)
	}
	if err := process(source); err != nil {
		var report interface{ Errors() []error }
		if !errors.As(err, &report) {
			return err
		}
		if errs := report.Errors(); len(errs) > 0 { // else there are only warnings
			return errors.Join(errs...)
		}
	}
	if o.Cluster.Port == 0 && o.Gateway.Port == 0 {
		return nil
	}
	// Clustered JetStream needs peers that run it too, so there the file decides.
	keys, err := parse(source)
	for key := range keys {
		if strings.EqualFold(key, "jetstream") {
			return nil
		}
	}
	o.JetStream = false
	return err
}
