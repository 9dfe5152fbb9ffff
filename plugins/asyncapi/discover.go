package asyncapi

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/mod/semver"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/discovery"
	"github.com/patchbay-go/patchbay/schema"
)

// Discover returns the document of every service that answers NATS micro's
// discovery and of the account's durable subscriptions, with warnings about what
// it leaves out. It waits for one more answer as long as wait says.
func Discover(ctx context.Context, h *core.Host, wait time.Duration) (_ Document, warnings []string, _ error) {
	services, warnings, err := discovery.Services(ctx, h, discovery.Query{Quiet: wait})
	if err != nil {
		return Document{}, nil, err
	}
	// The order of arrival has no part in the document, and a service's newest version speaks for it.
	slices.SortFunc(services, func(a, b discovery.Service) int {
		return cmp.Or(cmp.Compare(a.Instance.Service, b.Instance.Service), semver.Compare("v"+b.Version, "v"+a.Version), cmp.Compare(a.Instance.ID, b.Instance.ID))
	})
	var endpoints []endpoint
	for _, service := range services {
		for _, route := range service.Routes {
			e, err := remoteEndpoint(service.Instance.Service, route.RouteInfo)
			if err != nil {
				warnings = append(warnings, fmt.Sprintf("service %q: %v", service.Instance.Service, err))
			}
			endpoints = append(endpoints, e)
		}
	}
	stored, err := durables(ctx, h)
	if err != nil {
		warnings = append(warnings, fmt.Sprintf("durable subscriptions may be missing: %v", err))
	}
	if endpoints = append(endpoints, stored...); len(endpoints) == 0 {
		return Document{}, warnings, fmt.Errorf("no service with a route answered within %s", wait)
	}
	d := build(Info{Title: "Services on NATS", Version: "0.0.0"}, endpoints, true)
	d.Servers = serversOf(h.Conn())
	slices.Sort(warnings)
	return d, slices.Compact(warnings), nil
}

// remoteEndpoint's error is about the schemas: the endpoint is usable without them.
func remoteEndpoint(service string, route core.RouteInfo) (e endpoint, err error) {
	if route.Pattern == "" {
		return endpoint{service: service, kind: kindMicro, subject: route.Topic, queue: route.Queue}, nil
	}
	e, _ = endpointOf(service, route)
	e.in, e.out, err = schema.Of(route)
	return e, err
}

// serversOf lists the servers that the connection was given. A URL's user, password and token stay out.
func serversOf(nc *nats.Conn) map[string]any {
	given := slices.Sorted(slices.Values(append(slices.Clone(nc.Opts.Servers), nc.Opts.Url)))
	servers := object{}
	for _, address := range given {
		if !strings.Contains(address, "://") {
			address = "nats://" + address
		}
		if u, err := url.Parse(address); err == nil && u.Host != "" {
			servers[notInName.ReplaceAllString(u.Host, "_")] = object{"host": u.Host, "protocol": "nats"}
		}
	}
	return servers
}
