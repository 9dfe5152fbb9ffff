// Package discovery asks running services what they offer, through NATS micro's discovery.
package discovery

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/patchbay-go/patchbay/askmany"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/natsconn"
)

// Query says whom Services asks, and for what.
type Query struct {
	// Instance is the one to ask. Without an ID it is every replica of the
	// service, and without a service, everyone.
	Instance core.Instance
	// Quiet is how long to wait for one more answer, since a question to many
	// has no last one. The default is 500 ms.
	Quiet time.Duration
	// Stats asks for the routes' counts in place of their notes.
	Stats bool
}

// Service is one instance's answer to NATS micro's discovery.
type Service struct {
	Instance core.Instance
	Version  string
	Routes   []Route
	// Reserved maps each reserved pattern of its topics to the service that it waits for.
	Reserved map[string]string
}

// Route is a route as discovery shows it, without Go types. Its Pattern
// is "" if the service is not a Patchbay host.
type Route struct {
	core.RouteInfo
	Stats core.Stats
	// Types is a digest of the JSON that a typed route takes and returns, or "". If it
	// differs between two replicas, they read the same message in different ways.
	Types string
}

// Services asks running services for their routes, through NATS micro's
// discovery. The warnings say what the answers leave out. Hearing from nobody
// is an error only if the query names one instance.
func Services(ctx context.Context, h *core.Host, q Query) (services []Service, warnings []string, err error) {
	if h.Conn() == nil {
		return nil, nil, core.ErrUnavailable.Withf("the host of %q has no connection", h.Name())
	}
	verb := micro.InfoVerb
	if q.Stats {
		verb = micro.StatsVerb
	}
	subject, err := micro.ControlSubject(verb, q.Instance.Service, q.Instance.ID)
	if err != nil {
		return nil, nil, core.ErrInvalid.Withf("%w", err)
	}
	answers, err := ask(ctx, h, subject, q)
	if err != nil {
		return nil, nil, fmt.Errorf("asking %s: %w", subject, err)
	}
	for _, data := range answers {
		var a serviceAnswer
		if json.Unmarshal(data, &a) != nil || a.ID == "" {
			unread := fmt.Errorf("an answer to %s could not be read", subject)
			if q.Instance.ID != "" {
				return nil, nil, unread
			}
			warnings = append(warnings, unread.Error())
			continue
		}
		if n := a.Metadata[wire.InfoOmitted]; n != "" {
			warnings = append(warnings, fmt.Sprintf("service %q: %s routes did not fit in its answer", a.Name, n))
		}
		services = append(services, a.service())
	}
	return services, warnings, nil
}

func ask(ctx context.Context, h *core.Host, subject string, q Query) (answers [][]byte, err error) {
	quiet := cmp.Or(q.Quiet, 500*time.Millisecond)
	limit := h.Config().Timeout + quiet
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	inbox := askmany.Open(ctx, h.Conn(), 0)
	defer inbox.Close()
	inbox.Ask(&nats.Msg{Subject: subject})
	if q.Instance.ID != "" {
		reply, err := inbox.Next(limit)
		switch {
		case errors.Is(err, askmany.ErrQuiet):
			return nil, context.DeadlineExceeded
		case err != nil:
			return nil, err
		case natsconn.NoResponders(reply):
			return nil, nats.ErrNoResponders
		}
		return [][]byte{reply.Data}, nil
	}
	if err := inbox.Confirm(); err != nil {
		return nil, err
	}
	for {
		switch reply, err := inbox.Next(quiet); {
		case errors.Is(err, askmany.ErrQuiet), err == nil && natsconn.NoResponders(reply):
			return answers, nil
		case err != nil:
			return nil, err
		default:
			answers = append(answers, reply.Data)
		}
	}
}

// serviceAnswer holds an answer to INFO or to STATS.
type serviceAnswer struct {
	micro.ServiceIdentity
	Endpoints []struct {
		micro.EndpointStats
		Metadata map[string]string `json:"metadata"`
	} `json:"endpoints"`
}

func (a *serviceAnswer) service() Service {
	s := Service{Instance: core.Instance{ID: a.ID, Service: a.Name}, Version: a.Version}
	_ = json.Unmarshal([]byte(a.Metadata[wire.InfoReserved]), &s.Reserved) // mostly absent
	for _, e := range a.Endpoints {
		labels := e.Metadata
		if labels == nil {
			_ = json.Unmarshal(e.Data, &labels) // other services put anything there
		}
		kind := labels[wire.InfoKind]
		number := func(key string, otherwise int64) int64 {
			if n, err := strconv.ParseInt(labels[key], 10, 64); err == nil {
				return n
			}
			return otherwise
		}
		route := Route{
			RouteInfo: core.RouteInfo{
				Pattern: labels[wire.InfoPattern], Topic: e.Subject, Queue: e.QueueGroup, Notes: e.Metadata,
				Listener: kind == "listener" || kind == "broadcast", Broadcast: kind == "broadcast", Weight: int(number(wire.InfoWeight, table.DefaultWeight)),
			},
			Stats: core.Stats{
				Calls: int64(e.NumRequests), Errors: int64(e.NumErrors), Busy: e.ProcessingTime, LastError: e.LastError,
				Active: int(number(wire.InfoActive, 0)), Dropped: number(wire.InfoDropped, 0), P50: time.Duration(number(wire.InfoP50, 0)), P99: time.Duration(number(wire.InfoP99, 0)),
			},
			Types: labels[wire.InfoTypes],
		}
		_ = json.Unmarshal([]byte(labels[wire.InfoGuards]), &route.Guards) // mostly absent
		s.Routes = append(s.Routes, route)
	}
	return s
}
