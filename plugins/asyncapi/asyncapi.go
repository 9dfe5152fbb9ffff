// Package asyncapi describes routes as an AsyncAPI 3 document, for one program
// or for a whole running system. In the other direction it reads an AsyncAPI 2
// or 3 file, gives routes the queue groups that it names, and reports its
// operations that have no route.
package asyncapi

import (
	"context"
	"errors"
	"fmt"

	"github.com/patchbay-go/patchbay/core"
)

// Config holds the plugin's settings.
type Config struct {
	File core.Path `json:"file" doc:"AsyncAPI 2 or 3 file, in YAML or JSON, whose NATS bindings give routes their queue groups."`
}

// Plugin is AsyncAPI for package app. Its command works whether or not it is enabled.
var Plugin = core.Plugin[Config, *API]{
	ID:       "asyncapi",
	Summary:  "Describes routes as AsyncAPI, and takes queue groups from an AsyncAPI file",
	New:      New,
	Commands: []core.Command{command},
}

// API ties one host to AsyncAPI.
type API struct {
	host     *core.Host
	file     string
	contract contract
}

// New publishes the schemas of the host's routes for [Discover], and applies
// Config.File to the routes that the host has or gets later. It must come before Start.
func New(h *core.Host, cfg Config) (*API, error) {
	api := &API{host: h, file: string(cfg.File)}
	if cfg.File != "" {
		var err error
		if api.contract, err = readContract(api.file, h.Name()); err != nil {
			return nil, err
		}
	}
	if err := core.Decorate(h, api); err != nil {
		return nil, err
	}
	if err := h.Hook(core.Hook{Name: "asyncapi", Route: api.bind, Open: api.warn}); err != nil {
		return nil, err
	}
	return api, nil
}

// From returns the host's plugin.
func From(h *core.Host) (*API, bool) { return core.Decoration[*API](h) }

// Document describes the host's routes, as [Describe] does.
func (a *API) Document() (Document, error) { return Describe(a.host) }

// Validate reports each operation that Config.File has the service receive,
// and that no route serves in the queue group that the file names.
func (a *API) Validate() error {
	var endpoints []endpoint
	for _, route := range a.host.Routes() {
		if e, ok := endpointOf(a.host.Name(), route.Info()); ok {
			endpoints = append(endpoints, e)
		}
	}
	var errs []error
	for _, op := range a.contract {
		if err := op.check(endpoints); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", a.file, err))
		}
	}
	return errors.Join(errs...)
}

// warn does not fail the start, since routes can be added after it.
func (a *API) warn(context.Context) error {
	if err := a.Validate(); err != nil {
		a.host.Logger().Warn("the routes differ from the AsyncAPI file", "error", err)
	}
	return nil
}

func (a *API) bind(route *core.Route) ([]core.RouteOption, error) {
	e, ok := endpointOf(a.host.Name(), route.Info())
	if !ok || e.kind == kindBroadcast || e.kind == kindDurable {
		return nil, nil
	}
	queue, err := a.contract.queueFor(e)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", a.file, err)
	}
	if queue == "" || queue == e.queue {
		return nil, nil
	}
	return []core.RouteOption{core.Queue(queue)}, nil
}
