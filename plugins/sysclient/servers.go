package sysclient

import (
	"context"
	"net/http"
)

// Each query returns the replies in the order of the servers' names. If some
// servers refuse or stay silent, it returns the others' replies and an error.

// Idz returns each server's name, host and ID.
func (c *Client) Idz(ctx context.Context, f Filter) ([]Reply[Identity], error) {
	return ask[Identity](ctx, c, request{name: "IDZ", opts: f})
}

// Varz returns each server's settings and totals.
func (c *Client) Varz(ctx context.Context, f Filter) ([]Reply[Varz], error) {
	return ask[Varz](ctx, c, request{name: "VARZ", opts: f})
}

// Statsz returns each server's load and traffic.
func (c *Client) Statsz(ctx context.Context, f Filter) ([]Reply[Statsz], error) {
	return ask[Statsz](ctx, c, request{name: "STATSZ", opts: f})
}

// Expvarz returns each server's command line and memory statistics.
func (c *Client) Expvarz(ctx context.Context, f Filter) ([]Reply[Expvarz], error) {
	return ask[Expvarz](ctx, c, request{name: "EXPVARZ", opts: f})
}

// Connz returns one page of each server's connections. Connections returns all.
func (c *Client) Connz(ctx context.Context, opts ConnzOptions) ([]Reply[Connz], error) {
	return ask[Connz](ctx, c, request{name: "CONNZ", opts: opts})
}

// Subsz returns one page of each server's subscriptions. Subscriptions returns all.
func (c *Client) Subsz(ctx context.Context, opts SubszOptions) ([]Reply[Subsz], error) {
	return ask[Subsz](ctx, c, request{name: "SUBSZ", opts: opts})
}

// Jsz returns each server's JetStream, with one page of accounts. JetStreamAccounts returns all.
func (c *Client) Jsz(ctx context.Context, opts JszOptions) ([]Reply[Jsz], error) {
	q := request{name: "JSZ", opts: opts}
	if opts.LeaderOnly {
		q.speaks = leadsJetStream
	}
	replies, err := ask[Jsz](ctx, c, q)
	if err == nil && len(replies) == 0 {
		err = ErrNoServer.Withf("none of those asked leads JetStream")
	}
	return replies, err
}

func leadsJetStream(r Reply[Statsz]) bool {
	js := r.Data.JetStream
	return js != nil && (js.Meta == nil || js.Meta.Leader == r.Server.Name)
}

// Healthz returns each server's health. An unhealthy server is an answer, not an error: see Health.OK.
func (c *Client) Healthz(ctx context.Context, opts HealthzOptions) ([]Reply[Health], error) {
	return ask[Health](ctx, c, request{name: "HEALTHZ", opts: opts})
}

// OK reports whether every check passed.
func (h Health) OK() bool { return h.Status == "ok" }

// Reason returns the first problem, or "".
func (h Health) Reason() string {
	if len(h.Errors) > 0 {
		return h.Errors[0].Error
	}
	return h.Error
}

// failure finds bad options, which the server reports as bad health.
func (h Health) failure() *ServerError {
	if h.StatusCode != http.StatusBadRequest {
		return nil
	}
	return &ServerError{Code: h.StatusCode, Description: h.Reason()}
}

// Routez returns each server's routes within its cluster.
func (c *Client) Routez(ctx context.Context, opts RoutezOptions) ([]Reply[Routez], error) {
	return ask[Routez](ctx, c, request{name: "ROUTEZ", opts: opts})
}

// Gatewayz returns each server's gateways to other clusters.
func (c *Client) Gatewayz(ctx context.Context, opts GatewayzOptions) ([]Reply[Gatewayz], error) {
	return ask[Gatewayz](ctx, c, request{name: "GATEWAYZ", opts: opts})
}

// Leafz returns each server's leaf links.
func (c *Client) Leafz(ctx context.Context, opts LeafzOptions) ([]Reply[Leafz], error) {
	return ask[Leafz](ctx, c, request{name: "LEAFZ", opts: opts})
}

// Accountz lists each server's accounts, or describes the one that opts names.
func (c *Client) Accountz(ctx context.Context, opts AccountOptions) ([]Reply[Accountz], error) {
	return ask[Accountz](ctx, c, request{name: "ACCOUNTZ", opts: opts})
}

// Raftz is a server's Raft groups, by account and then by name.
type Raftz map[string]map[string]RaftGroup

// Raftz returns each server's Raft groups.
func (c *Client) Raftz(ctx context.Context, opts RaftzOptions) ([]Reply[Raftz], error) {
	return ask[Raftz](ctx, c, request{name: "RAFTZ", opts: opts})
}

// IPQueuesz returns each server's internal queues, by name.
func (c *Client) IPQueuesz(ctx context.Context, opts IPQueueszOptions) ([]Reply[map[string]Queue], error) {
	return ask[map[string]Queue](ctx, c, request{name: "IPQUEUESZ", opts: opts})
}

// Profilez returns a Go profile of each server.
func (c *Client) Profilez(ctx context.Context, opts ProfilezOptions) ([]Reply[Profilez], error) {
	return ask[Profilez](ctx, c, request{name: "PROFILEZ", opts: opts, longer: max(opts.Duration, 0)})
}

func (p Profilez) failure() *ServerError {
	if p.Error == "" {
		return nil
	}
	return &ServerError{Code: http.StatusInternalServerError, Description: p.Error}
}
