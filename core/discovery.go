package core

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/patchbay-go/patchbay/internal/link"
)

// Keys of the metadata in a host's answers to NATS micro's discovery.
const (
	// InfoPattern is an endpoint's pattern. STATS repeats it under this key in data.
	InfoPattern = "patchbay.pattern"
	// InfoKind is "action", "listener" or "broadcast", for an endpoint. STATS repeats it too.
	InfoKind = "patchbay.kind"
	// InfoReserved, for the service, is a JSON object from each reserved pattern
	// of its topics to the service that it waits for.
	InfoReserved = "patchbay.reserved"
	// InfoOmitted, for the service, counts the endpoints that did not fit in the message.
	InfoOmitted = "patchbay.omitted"
)

func (h *Host) listenForDiscovery(ctx context.Context) (link.Subs, error) {
	var wants []link.Want
	for verb, describe := range map[micro.Verb]func(micro.ServiceIdentity, []*Route) any{
		micro.PingVerb: h.ping, micro.InfoVerb: h.info, micro.StatsVerb: h.stats,
	} {
		for _, address := range [][2]string{{"", ""}, {h.cfg.Name, ""}, {h.cfg.Name, h.id}} {
			subject, err := micro.ControlSubject(verb, address[0], address[1])
			if err != nil {
				return nil, err
			}
			wants = append(wants, link.Want{Subject: subject, Handler: func(msg *nats.Msg) { h.describe(msg, describe) }})
		}
	}
	return h.link.Listen(ctx, wants...)
}

func (h *Host) describe(msg *nats.Msg, describe func(micro.ServiceIdentity, []*Route) any) {
	if !h.dir.CanAnswer(msg.Reply) {
		return
	}
	routes := slices.DeleteFunc(h.Routes(), func(r *Route) bool { return r.opts.local })
	who := micro.ServiceIdentity{Name: h.cfg.Name, ID: h.id, Version: h.cfg.Version, Metadata: map[string]string{}}
	if reserved := h.dir.Reservations(); len(reserved) > 0 {
		data, _ := json.Marshal(reserved) // only text
		who.Metadata[InfoReserved] = string(data)
	}
	for n := len(routes); ; n = n * 3 / 4 {
		if n < len(routes) {
			who.Metadata[InfoOmitted] = strconv.Itoa(len(routes) - n)
		}
		data, err := json.Marshal(describe(who, routes[:n]))
		if err == nil && len(data) > h.maxBody() && n > 0 {
			continue
		}
		if err == nil {
			err = msg.Respond(data)
		}
		if err != nil {
			h.warn("discovery not answered", "error", err)
		}
		return
	}
}

func (h *Host) ping(who micro.ServiceIdentity, _ []*Route) any {
	return micro.Ping{ServiceIdentity: who, Type: micro.PingResponseType}
}

func (h *Host) info(who micro.ServiceIdentity, routes []*Route) any {
	info := micro.Info{ServiceIdentity: who, Type: micro.InfoResponseType, Description: h.cfg.Description, Endpoints: []micro.EndpointInfo{}}
	for _, r := range routes {
		metadata := r.labels()
		maps.Copy(metadata, r.opts.notes)
		info.Endpoints = append(info.Endpoints, micro.EndpointInfo{
			Name: r.endpointName(), Subject: r.pattern.Topic, QueueGroup: r.queue, Metadata: metadata,
		})
	}
	return info
}

func (h *Host) stats(who micro.ServiceIdentity, routes []*Route) any {
	stats := micro.Stats{ServiceIdentity: who, Type: micro.StatsResponseType, Started: h.started, Endpoints: []*micro.EndpointStats{}}
	for _, r := range routes {
		s := r.Stats()
		labels, _ := json.Marshal(r.labels()) // only text
		stats.Endpoints = append(stats.Endpoints, &micro.EndpointStats{
			Name: r.endpointName(), Subject: r.pattern.Topic, QueueGroup: r.queue, Data: labels,
			NumRequests: int(s.Calls), NumErrors: int(s.Errors), LastError: s.LastError,
			ProcessingTime: s.Busy, AverageProcessingTime: s.Busy / time.Duration(max(s.Calls, 1)),
		})
	}
	return stats
}

func (r *Route) labels() map[string]string {
	kind := "action"
	if r.opts.broadcast {
		kind = "broadcast"
	} else if r.listener {
		kind = "listener"
	}
	return map[string]string{InfoPattern: r.pattern.String(), InfoKind: kind}
}

func (r *Route) endpointName() string {
	name := strings.TrimPrefix(r.pattern.String(), "topic:")
	if r.listener {
		name = "on " + name
	}
	return cmp.Or(toName(name), "route")
}
