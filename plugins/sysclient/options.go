package sysclient

import (
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nkeys"

	"github.com/patchbay-go/patchbay/core"
)

// Filter chooses the servers to ask. The zero value chooses all.
type Filter struct {
	// Server is one server's ID or whole name. No other field goes with it.
	Server string `json:"server,omitempty"`
	// Name, Cluster and Host match parts of a server's, or the whole with Exact.
	Name    string `json:"server_name,omitempty"`
	Cluster string `json:"cluster,omitempty"`
	Host    string `json:"host,omitempty"`
	Exact   bool   `json:"exact_match,omitempty"`
	// Tags must all be on the server.
	Tags []string `json:"tags,omitempty"`
	// Domain is a JetStream domain.
	Domain string `json:"domain,omitempty"`
}

func (f Filter) filter() Filter { return f }

func (f Filter) check() error {
	if f.Server != "" && (f.Name+f.Cluster+f.Host+f.Domain != "" || len(f.Tags) > 0) {
		return core.ErrInvalid.Withf("a filter that names one server can have no other field")
	}
	return nil
}

func (f Filter) byID() bool { return nkeys.IsValidPublicServerKey(f.Server) }

// admits repeats the server's own test, to know whose silence is expected.
func (f Filter) admits(s ServerInfo) bool {
	if f.Server != "" {
		return f.Server == s.ID || f.Server == s.Name
	}
	fits := func(have, want string) bool {
		return want == "" || have == want || !f.Exact && strings.Contains(have, want)
	}
	lacks := func(want string) bool {
		return !slices.ContainsFunc(s.Tags, func(have string) bool { return strings.EqualFold(have, strings.TrimSpace(want)) })
	}
	return fits(s.Name, f.Name) && fits(s.Cluster, f.Cluster) && fits(s.Host, f.Host) &&
		(f.Domain == "" || f.Domain == s.Domain) && !slices.ContainsFunc(f.Tags, lacks)
}

// Range is a part of each server's list. The default limit is 1024.
type Range struct {
	Offset int `json:"offset,omitempty"`
	Limit  int `json:"limit,omitempty"`
}

// ConnState chooses between open and recently closed connections.
type ConnState int

// The states to ask for.
const (
	Open ConnState = iota
	Closed
	OpenOrClosed
)

// ConnzOptions chooses connections.
type ConnzOptions struct {
	Filter
	Range
	// Sort is cid, start, subs, pending, msgs_to, msgs_from, bytes_to, bytes_from,
	// last, idle, uptime, rtt or, for closed connections, stop or reason.
	Sort       string    `json:"sort,omitempty"`
	State      ConnState `json:"state,omitempty"`
	CID        uint64    `json:"cid,omitempty"`
	Account    string    `json:"acc,omitempty"`
	User       string    `json:"user,omitempty"`
	MQTTClient string    `json:"mqtt_client,omitempty"`
	// Subject keeps the connections that subscribe to it. It needs an account.
	Subject string `json:"filter_subject,omitempty"`
	// Auth adds each connection's user and account.
	Auth                bool `json:"auth,omitempty"`
	Subscriptions       bool `json:"subscriptions,omitempty"`
	SubscriptionsDetail bool `json:"subscriptions_detail,omitempty"`
}

// SubszOptions chooses subscriptions.
type SubszOptions struct {
	Filter
	Range
	// Subscriptions adds the list to the totals.
	Subscriptions bool   `json:"subscriptions,omitempty"`
	Account       string `json:"account,omitempty"`
	// Test keeps the subscriptions that would get a message on this subject.
	Test string `json:"test,omitempty"`
}

// JszOptions says how much of JetStream to describe. Its Range counts accounts.
type JszOptions struct {
	Filter
	Range
	Account         string `json:"account,omitempty"`
	Accounts        bool   `json:"accounts,omitempty"`
	Streams         bool   `json:"streams,omitempty"`
	Consumers       bool   `json:"consumer,omitempty"`
	DirectConsumers bool   `json:"direct_consumer,omitempty"`
	Config          bool   `json:"config,omitempty"`
	Raft            bool   `json:"raft,omitempty"`
	// LeaderOnly asks only the leaders of meta groups, and servers with a JetStream of their own.
	LeaderOnly bool `json:"leader_only,omitempty"`
	// StreamLeaderOnly lists each stream only on the server that leads it.
	StreamLeaderOnly bool `json:"stream_leader_only,omitempty"`
}

// HealthzOptions says what to check. By default that is every stream and consumer.
type HealthzOptions struct {
	Filter
	// Details reports every problem in Health.Errors, not just the first in Health.Error.
	Details bool `json:"details,omitempty"`
	// JSServerOnly skips JetStream. JSEnabledOnly checks that it is on, and JSMetaOnly also its meta group.
	JSServerOnly         bool   `json:"js-server-only,omitempty"`
	JSEnabledOnly        bool   `json:"js-enabled-only,omitempty"`
	JSMetaOnly           bool   `json:"js-meta-only,omitempty"`
	LeafRemotesConnected bool   `json:"leaf-remotes-connected,omitempty"`
	Account              string `json:"account,omitempty"`
	Stream               string `json:"stream,omitempty"`
	Consumer             string `json:"consumer,omitempty"`
}

// RoutezOptions adds subscriptions to each route.
type RoutezOptions struct {
	Filter
	Subscriptions       bool `json:"subscriptions,omitempty"`
	SubscriptionsDetail bool `json:"subscriptions_detail,omitempty"`
}

// GatewayzOptions chooses gateways, and what to say of their accounts.
type GatewayzOptions struct {
	Filter
	Gateway             string `json:"name,omitempty"`
	Accounts            bool   `json:"accounts,omitempty"`
	Account             string `json:"account_name,omitempty"`
	Subscriptions       bool   `json:"subscriptions,omitempty"`
	SubscriptionsDetail bool   `json:"subscriptions_detail,omitempty"`
}

// LeafzOptions chooses leaf links.
type LeafzOptions struct {
	Filter
	Account       string `json:"account,omitempty"`
	Subscriptions bool   `json:"subscriptions,omitempty"`
}

// AccountOptions names an account.
type AccountOptions struct {
	Filter
	Account string `json:"account,omitempty"`
}

// AccountStatzOptions chooses accounts; by default, all that are in use.
type AccountStatzOptions struct {
	Filter
	Accounts []string `json:"accounts,omitempty"`
	// IncludeUnused keeps accounts that have no connection on a server.
	IncludeUnused bool `json:"include_unused,omitempty"`
}

// RaftzOptions chooses Raft groups; by default, the system account's.
type RaftzOptions struct {
	Filter
	Account string `json:"account,omitempty"`
	Group   string `json:"group,omitempty"`
}

// IPQueueszOptions chooses internal queues.
type IPQueueszOptions struct {
	Filter
	// All keeps empty queues too.
	All bool `json:"all,omitempty"`
	// Contains keeps the queues with this in their name.
	Contains string `json:"filter,omitempty"`
}

// ProfilezOptions chooses a profile.
type ProfilezOptions struct {
	Filter
	// Profile is cpu or the name of one in runtime/pprof.
	Profile string `json:"name"`
	Debug   int    `json:"debug,omitempty"`
	// Duration is how long a CPU profile records. The query waits that much longer.
	Duration time.Duration `json:"duration,omitempty"`
}
