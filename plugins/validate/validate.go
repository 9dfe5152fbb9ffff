// Package validate checks requests, and optionally replies, against a JSON
// Schema that is given or derived from a route's Go types.
package validate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Config holds the plugin's settings.
type Config struct {
	Replies   bool     `json:"replies" doc:"Also check replies against the schema of their Go type."`
	GivenOnly bool     `json:"given_only" doc:"Check only the schemas that are given, and derive none from Go types."`
	Schemas   []Source `json:"schemas" doc:"Schema files for routes. They replace those given in code."`
}

// Source names the schema files of one route.
type Source struct {
	Pattern string    `json:"pattern" doc:"The route's pattern."`
	Request core.Path `json:"request" doc:"JSON Schema file for its messages."`
	Reply   core.Path `json:"reply" doc:"JSON Schema file for its replies."`
}

// Plugin is validation for package app.
var Plugin = core.Plugin[Config, *Validator]{
	ID:      "validate",
	Summary: "Checks requests and replies against JSON Schemas",
	New:     New,
}

// Validator checks the calls of one host.
type Validator struct {
	host  *core.Host
	cfg   Config
	files map[string]checkers // by canonical pattern
}

// New checks every route that the host has or gets later. It must come before Start.
func New(h *core.Host, cfg Config) (*Validator, error) {
	v := &Validator{host: h, cfg: cfg, files: map[string]checkers{}}
	var errs []error
	for _, source := range cfg.Schemas {
		if err := v.load(source); err != nil {
			errs = append(errs, fmt.Errorf("schemas for %q: %w", source.Pattern, err))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	if err := core.Decorate(h, v); err != nil {
		return nil, err
	}
	warn := func(context.Context) error {
		// Not an error here: the route may be added later.
		if err := v.Validate(); err != nil {
			h.Logger().Warn("a schema is unused", "error", err)
		}
		return nil
	}
	if err := h.Hook(core.Hook{Name: "validate", Route: v.guard, Open: warn, Enforces: needsPlugin.Name}); err != nil {
		return nil, err
	}
	return v, nil
}

// From returns the host's validator.
func From(h *core.Host) (*Validator, bool) { return core.Decoration[*Validator](h) }

// Validate reports the entries of Config.Schemas that name none of the host's routes.
func (v *Validator) Validate() error {
	unused := maps.Clone(v.files)
	for _, route := range v.host.Routes() {
		delete(unused, route.Info().Pattern)
	}
	var errs []error
	for _, pattern := range slices.Sorted(maps.Keys(unused)) {
		errs = append(errs, fmt.Errorf("schemas are given for %s, but no route has that pattern", pattern))
	}
	return errors.Join(errs...)
}

func (v *Validator) load(source Source) error {
	pattern, _, err := driver.ParsePattern(source.Pattern)
	if err != nil {
		return err
	}
	if _, taken := v.files[pattern]; taken {
		return errors.New("the pattern is listed twice")
	}
	if source.Request == "" && source.Reply == "" {
		return errors.New("neither request nor reply names a file")
	}
	request, requestErr := compileFile(source.Request)
	reply, replyErr := compileFile(source.Reply)
	v.files[pattern] = checkers{request, reply}
	return errors.Join(requestErr, replyErr)
}

func compileFile(path core.Path) (*checker, error) {
	if path == "" {
		return nil, nil
	}
	text, err := os.ReadFile(string(path))
	if err != nil {
		return nil, err
	}
	c, err := compileText(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}
