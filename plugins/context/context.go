// Package natscontext connects from the contexts that the nats CLI keeps, with
// the CLI's environment variables and precedence. It never runs a program.
package natscontext

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/patchbay-go/patchbay/connect"
)

// Context is a CLI context, with the environment laid over it.
type Context struct {
	// Name and File are empty if no context is in use.
	Name, File  string
	Description string
	// Config is ready for connect.Dial. Without a URL it means nats://127.0.0.1:4222.
	Config connect.Config
	// JetStreamEventPrefix is where JetStream's advisories are imported, for
	// code that subscribes to them.
	JetStreamEventPrefix string
}

// Load reads the context with the given name, or the given file. For ""
// it reads NATS_CONTEXT's, else the selected one; if there is neither, only
// the environment applies.
func Load(name string) (*Context, error) {
	if name = cmp.Or(name, os.Getenv("NATS_CONTEXT")); name == "" {
		var err error
		if name, err = Selected(); err != nil {
			return nil, err
		}
	}
	return load(name, connect.Config{}, false)
}

// Connect opens a connection from the context that Load would read.
func Connect(ctx context.Context, name string) (*connect.Connection, error) {
	request := connect.Request{Context: name, Config: connect.Config{URL: os.Getenv("NATS_URL")}, Client: true}
	return connect.Open(ctx, request, Config{})
}

// load reads no file for the name "". A pinned context keeps its server: if
// NATS_URL names another, the variables are for that one, and none of them applies.
func load(name string, given connect.Config, pinned bool) (*Context, error) {
	c := &Context{}
	if name != "" {
		var err error
		if c, err = read(name); err != nil {
			return nil, err
		}
	}
	env, err := environment()
	if pinned && env.URL != "" && c.Config.URL != "" && env.URL != c.Config.URL {
		env = connect.Config{}
	} else if err != nil {
		return nil, err
	}
	if err := expandPaths(&c.Config); err != nil {
		return nil, c.blame(err)
	}
	c.Config = overlay(c.Config, overrides(env, given))
	if err := resolve(&c.Config); err != nil {
		return nil, c.blame(err)
	}
	if err := c.Config.Validate(); err != nil {
		return nil, c.blame(err)
	}
	return c, nil
}

// read returns a context as its file has it.
func read(name string) (*Context, error) {
	file, err := locate(name)
	if err != nil {
		return nil, err
	}
	data, err := readFile(file)
	if err != nil {
		return nil, fmt.Errorf("reading the context: %w", err)
	}
	origin := &Context{Name: strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)), File: file}
	c, err := parse(data)
	if err != nil {
		return nil, origin.blame(err)
	}
	c.Name, c.File = origin.Name, origin.File
	return c, nil
}

func (c *Context) blame(err error) error {
	if c.File == "" {
		return fmt.Errorf("NATS settings and NATS_ variables: %w", err)
	}
	return fmt.Errorf("context %q (%s): %w", c.Name, c.File, err)
}
