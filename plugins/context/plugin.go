package natscontext

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
)

// Config names a context. --context and NATS_CONTEXT beat it.
type Config struct {
	Name string    `json:"name" reload:"restart" doc:"The context to use. With none, the selected one is a last resort."`
	File core.Path `json:"file" reload:"restart" doc:"A context's file, in place of name."`
}

// Plugin connects a program from a context, and adds the command contexts.
var Plugin = core.Plugin[Config, *Context]{
	ID:       "context",
	Summary:  "Connect from a context of the nats CLI",
	New:      New,
	Commands: []core.Command{listCommand},
}

// New returns the context that the host was connected from. A host takes its
// connection before its plugins, so New opens none: Connect and connect.Open do.
// Any other host gets the context that cfg names, or an empty one.
func New(host *core.Host, cfg Config) (*Context, error) {
	if c, ok := From(host); ok {
		return c, nil
	}
	name, err := cfg.named()
	if err != nil {
		return nil, err
	}
	c := &Context{}
	if name != "" {
		if c, err = load(name, connect.Config{}, false); err != nil {
			return nil, err
		}
	}
	if err := core.Decorate(host, c); err != nil {
		return nil, err
	}
	if _, has := core.Decoration[connect.JetStream](host); has || c.Config.JetStream() == (connect.JetStream{}) {
		return c, nil
	}
	return c, core.Decorate(host, c.Config.JetStream())
}

// From returns the host's context.
func From(host *core.Host) (*Context, bool) { return core.Decoration[*Context](host) }

func (c Config) named() (string, error) {
	if c.Name != "" && c.File != "" {
		return "", errors.New("the context's name and file cannot both be set")
	}
	if file := string(c.File); file != "" && file == filepath.Base(file) {
		return filepath.Abs(file) // or it could be taken for a name
	}
	return cmp.Or(c.Name, string(c.File)), nil
}

// Supply implements connect.Source.
func (c Config) Supply(_ context.Context, req connect.Request) (*connect.Supply, error) {
	name, err := c.named()
	if err != nil {
		return nil, err
	}
	name = cmp.Or(req.Context, os.Getenv("NATS_CONTEXT"), name)
	envURL := os.Getenv("NATS_URL")
	url := cmp.Or(req.Config.URL, envURL)
	supply := &connect.Supply{Rank: connect.Ambient}
	if name != "" || url != "" {
		supply.Rank = connect.Given
	}
	// A context that is merely selected must not lend its credentials to a
	// server that the program's own settings name.
	if name == "" && url == envURL {
		if name, supply.Err = Selected(); supply.Err != nil {
			return supply, nil
		}
	}
	if env, err := environment(); name == "" && (err == nil && env == connect.Config{} || url == "" && !req.Client) {
		return nil, nil
	}
	loaded, err := load(name, req.Config, req.Context != "" && req.Config.URL == "")
	if supply.Err = err; err != nil {
		return supply, nil
	}
	if name != "" {
		supply.Description = fmt.Sprintf("context %q", loaded.Name)
	}
	supply.Config = loaded.Config
	supply.Decorate = func(host *core.Host) error { return core.Decorate(host, loaded) }
	return supply, nil
}
