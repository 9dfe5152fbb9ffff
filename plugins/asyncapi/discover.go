package asyncapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"golang.org/x/mod/semver"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/schema"
)

// Discover returns the document of every service that answers NATS micro's
// discovery within wait and of the account's durable subscriptions, with warnings
// about what it leaves out. Payloads are described for hosts that have the plugin.
func Discover(ctx context.Context, nc *nats.Conn, wait time.Duration) (_ Document, warnings []string, _ error) {
	services, err := askServices(ctx, nc, wait)
	if err != nil {
		return Document{}, nil, err
	}
	var endpoints []endpoint
	for _, service := range services {
		if n := service.Metadata[core.InfoOmitted]; n != "" {
			warnings = append(warnings, fmt.Sprintf("service %q: %s routes did not fit in its answer", service.Name, n))
		}
		for _, info := range service.Endpoints {
			e, err := remoteEndpoint(service.Name, info)
			if err != nil {
				warnings = append(warnings, fmt.Sprintf("service %q: %v", service.Name, err))
			}
			endpoints = append(endpoints, e)
		}
	}
	stored, err := durables(ctx, nc)
	if err != nil {
		warnings = append(warnings, fmt.Sprintf("durable subscriptions may be missing: %v", err))
	}
	d := build(Info{Title: "Services on NATS", Version: "0.0.0"}, append(endpoints, stored...), true)
	d.Servers = serversOf(nc)
	slices.Sort(warnings)
	return d, slices.Compact(warnings), nil
}

// remoteEndpoint's error is about the schemas: the endpoint is usable without them.
func remoteEndpoint(service string, info micro.EndpointInfo) (e endpoint, err error) {
	notes := info.Metadata
	if notes[core.InfoPattern] == "" {
		return endpoint{service: service, kind: kindMicro, subject: info.Subject, queue: info.QueueGroup}, nil
	}
	route := core.RouteInfo{
		Pattern: notes[core.InfoPattern], Topic: info.Subject, Queue: info.QueueGroup, Notes: notes,
		Listener: notes[core.InfoKind] == kindListener, Broadcast: notes[core.InfoKind] == kindBroadcast,
	}
	e, _ = endpointOf(service, route)
	e.in, e.out, err = schema.Of(route)
	return e, err
}

// askServices returns the answers in an order that their arrival has no part in.
func askServices(ctx context.Context, nc *nats.Conn, wait time.Duration) ([]micro.Info, error) {
	subject, err := micro.ControlSubject(micro.InfoVerb, "", "")
	if err != nil {
		return nil, err
	}
	sub, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return nil, err
	}
	defer sub.Unsubscribe() //nolint:errcheck // the answers are in
	if err := errors.Join(sub.SetPendingLimits(-1, -1), nc.PublishRequest(subject, sub.Subject, nil)); err != nil {
		return nil, err
	}
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var answers []*nats.Msg
	for err == nil {
		var msg *nats.Msg
		if msg, err = sub.NextMsgWithContext(waiting); err == nil {
			answers = append(answers, msg)
		}
	}
	if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, nats.ErrNoResponders) {
		return nil, fmt.Errorf("asking %s: %w", subject, err)
	}
	var services []micro.Info
	for _, msg := range answers {
		var info micro.Info
		if json.Unmarshal(msg.Data, &info) == nil && info.Type == micro.InfoResponseType {
			services = append(services, info)
		}
	}
	if len(services) == 0 {
		return nil, fmt.Errorf("no service answered %s within %s", subject, wait)
	}
	slices.SortFunc(services, func(a, b micro.Info) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), semver.Compare("v"+b.Version, "v"+a.Version), cmp.Compare(a.ID, b.ID))
	})
	return services, nil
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
