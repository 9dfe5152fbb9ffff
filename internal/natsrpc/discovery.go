package natsrpc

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

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/natsconn"
)

// Present lets other hosts and NATS micro's tools ask what the service holds, until Hide.
func (s *server) Present(ctx context.Context) error {
	// A caller that may use only its topics and inbox works without these.
	for _, listen := range []func(context.Context) (natsconn.Subs, error){s.Gossip.Present, s.listenForDiscovery} {
		subs, err := listen(ctx)
		if s.discoverySubs = append(s.discoverySubs, subs...); err != nil && !natsconn.IsDenied(err) {
			return err
		}
		if err != nil && len(s.topics) > 0 {
			s.Log.Warn("other hosts and tools cannot discover this service", "error", err)
		}
	}
	return nil
}

// Hide undoes Present.
func (s *server) Hide() error {
	s.discoverySubs.Close()
	return nil
}

// describer makes the answer to one of discovery's verbs.
type describer func(micro.ServiceIdentity, []driver.Route) any

func (s *server) listenForDiscovery(ctx context.Context) (natsconn.Subs, error) {
	var wants []natsconn.Want
	for verb, describe := range map[micro.Verb]describer{micro.PingVerb: ping, micro.InfoVerb: s.info, micro.StatsVerb: statsSince(time.Now().UTC())} {
		for _, address := range [][2]string{{"", ""}, {s.Self.Service, ""}, {s.Self.Service, s.Self.ID}} {
			subject, err := micro.ControlSubject(verb, address[0], address[1])
			if err != nil {
				return nil, err
			}
			wants = append(wants, natsconn.Want{Subject: subject, Handler: func(msg *nats.Msg) { s.describe(msg, describe) }})
		}
	}
	return s.Conn.Listen(ctx, wants...)
}

func (s *server) describe(msg *nats.Msg, describe describer) {
	if !s.Gossip.CanAnswer(msg.Reply) {
		return
	}
	routes := slices.DeleteFunc(s.Routes(), func(r driver.Route) bool { return r.Info().Local })
	who := micro.ServiceIdentity{Name: s.Self.Service, ID: s.Self.ID, Version: s.Version, Metadata: map[string]string{}}
	reserved := map[string]string{}
	for _, c := range s.Table.Reserved(">") {
		if s.Table.Coverage(c.Parsed.Topic) == table.Served {
			reserved[c.Pattern] = c.Service
		}
	}
	if len(reserved) > 0 {
		data, _ := json.Marshal(reserved) // only text
		who.Metadata[wire.InfoReserved] = string(data)
	}
	for n := len(routes); ; n = n * 3 / 4 {
		if n < len(routes) {
			who.Metadata[wire.InfoOmitted] = strconv.Itoa(len(routes) - n)
		}
		data, err := json.Marshal(describe(who, routes[:n]))
		if err == nil && len(data) > s.MaxBody() && n > 0 {
			continue
		}
		if err == nil {
			err = msg.Respond(data)
		}
		if err != nil {
			s.Warn("discovery not answered", "error", err)
		}
		return
	}
}

func ping(who micro.ServiceIdentity, _ []driver.Route) any {
	return micro.Ping{ServiceIdentity: who, Type: micro.PingResponseType}
}

func (s *server) info(who micro.ServiceIdentity, routes []driver.Route) any {
	answer := micro.Info{ServiceIdentity: who, Type: micro.InfoResponseType, Description: s.Description, Endpoints: []micro.EndpointInfo{}}
	for _, r := range routes {
		info := r.Info()
		metadata := labels(info)
		maps.Copy(metadata, info.Notes)
		answer.Endpoints = append(answer.Endpoints, micro.EndpointInfo{Name: endpointName(info), Subject: info.Topic, QueueGroup: info.Queue, Metadata: metadata})
	}
	return answer
}

func statsSince(started time.Time) describer {
	return func(who micro.ServiceIdentity, routes []driver.Route) any {
		answer := micro.Stats{ServiceIdentity: who, Type: micro.StatsResponseType, Started: started, Endpoints: []*micro.EndpointStats{}}
		for _, r := range routes {
			info, s := r.Info(), r.Stats()
			figures := labels(info)
			for key, n := range map[string]int64{wire.InfoActive: int64(s.Active), wire.InfoDropped: s.Dropped, wire.InfoP50: int64(s.P50), wire.InfoP99: int64(s.P99)} {
				if n != 0 {
					figures[key] = strconv.FormatInt(n, 10)
				}
			}
			data, _ := json.Marshal(figures) // only text
			answer.Endpoints = append(answer.Endpoints, &micro.EndpointStats{
				Name: endpointName(info), Subject: info.Topic, QueueGroup: info.Queue, Data: data,
				NumRequests: int(s.Calls), NumErrors: int(s.Errors), LastError: s.LastError,
				ProcessingTime: s.Busy, AverageProcessingTime: s.Busy / time.Duration(max(s.Calls, 1)),
			})
		}
		return answer
	}
}

func labels(info driver.RouteInfo) map[string]string {
	kind := "action"
	if info.Broadcast {
		kind = "broadcast"
	} else if info.Listener {
		kind = "listener"
	}
	labels := map[string]string{wire.InfoPattern: info.Pattern, wire.InfoKind: kind}
	if info.In != nil || info.Out != nil {
		labels[wire.InfoTypes] = strconv.FormatUint(pattern.Digest(codec.Outline(info.In)+" "+codec.Outline(info.Out)), 16)
	}
	if info.Weight != table.DefaultWeight {
		labels[wire.InfoWeight] = strconv.Itoa(info.Weight)
	}
	if guards := slices.DeleteFunc(info.Guards, driver.Guard.Open); len(guards) > 0 {
		data, _ := json.Marshal(guards) // only text
		labels[wire.InfoGuards] = string(data)
	}
	return labels
}

func endpointName(info driver.RouteInfo) string {
	name := strings.TrimPrefix(info.Pattern, "topic:")
	if info.Listener {
		name = "on " + name
	}
	return cmp.Or(wire.ToName(name), "route")
}
