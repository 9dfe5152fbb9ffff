package core

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
)

// Query says whom Discover asks, and for what.
type Query struct {
	// Instance is the one to ask. Without an ID it is every replica of the
	// service, and without a service, everyone.
	Instance Instance
	// Quiet is how long to wait for one more answer, since a question to many
	// has no last one. The default is 500 ms.
	Quiet time.Duration
	// Stats asks for the routes' counts in place of their notes.
	Stats bool
}

// Service is one instance's answer to NATS micro's discovery.
type Service struct {
	Instance Instance
	Version  string
	Routes   []ServiceRoute
	// Reserved maps each reserved pattern of its topics to the service that it waits for.
	Reserved map[string]string
}

// ServiceRoute is a route as discovery shows it, without Go types. Its Pattern
// is "" if the service is not a Patchbay host.
type ServiceRoute struct {
	RouteInfo
	Stats Stats
}

// Discover asks running services for their routes, through NATS micro's
// discovery. The warnings say what the answers leave out. Hearing from nobody
// is an error only if the query names one instance.
func (h *Host) Discover(ctx context.Context, q Query) (services []Service, warnings []string, err error) {
	if h.link == nil {
		return nil, nil, ErrUnavailable.Withf("the host of %q has no connection", h.cfg.Name)
	}
	verb := micro.InfoVerb
	if q.Stats {
		verb = micro.StatsVerb
	}
	subject, err := micro.ControlSubject(verb, q.Instance.Service, q.Instance.ID)
	if err != nil {
		return nil, nil, ErrInvalid.Withf("%w", err)
	}
	answers, err := h.askServices(ctx, subject, q)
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
		if n := a.Metadata[InfoOmitted]; n != "" {
			warnings = append(warnings, fmt.Sprintf("service %q: %s routes did not fit in its answer", a.Name, n))
		}
		services = append(services, a.service())
	}
	return services, warnings, nil
}

func (h *Host) askServices(ctx context.Context, subject string, q Query) (answers [][]byte, err error) {
	nc, quiet := h.Conn(), cmp.Or(q.Quiet, 500*time.Millisecond)
	ctx, cancel := context.WithTimeout(ctx, h.cfg.Timeout+quiet)
	defer cancel()
	if q.Instance.ID != "" {
		reply, err := nc.RequestWithContext(ctx, subject, nil)
		if err != nil {
			return nil, err
		}
		return [][]byte{reply.Data}, nil
	}
	inbox, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return nil, err
	}
	defer inbox.Unsubscribe() //nolint:errcheck // the answers are in
	// A denied question would else look like an empty system.
	ask := func() error { return nc.PublishRequest(subject, inbox.Subject, nil) }
	if err := errors.Join(inbox.SetPendingLimits(-1, -1), h.link.CheckOnce(ctx, ask, subject)); err != nil {
		return nil, err
	}
	for {
		next, cancel := context.WithTimeout(ctx, quiet)
		msg, err := inbox.NextMsgWithContext(next)
		cancel()
		switch {
		case err == nil:
			answers = append(answers, msg.Data)
		case ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded), errors.Is(err, nats.ErrNoResponders):
			return answers, nil
		default:
			return nil, err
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
	s := Service{Instance: Instance{ID: a.ID, Service: a.Name}, Version: a.Version}
	_ = json.Unmarshal([]byte(a.Metadata[InfoReserved]), &s.Reserved) // mostly absent
	for _, e := range a.Endpoints {
		labels := e.Metadata
		if labels == nil {
			_ = json.Unmarshal(e.Data, &labels) // other services put anything there
		}
		kind := labels[InfoKind]
		s.Routes = append(s.Routes, ServiceRoute{
			RouteInfo{
				Pattern: labels[InfoPattern], Topic: e.Subject, Queue: e.QueueGroup, Notes: e.Metadata,
				Listener: kind == "listener" || kind == "broadcast", Broadcast: kind == "broadcast",
			},
			Stats{Calls: int64(e.NumRequests), Errors: int64(e.NumErrors), Busy: e.ProcessingTime, LastError: e.LastError},
		})
	}
	return s
}
