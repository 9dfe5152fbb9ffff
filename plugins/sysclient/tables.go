package sysclient

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/patchbay-go/patchbay/core"
)

// show prints what the servers that answered said, and then fails for the others.
func show[T any](con core.Console, replies []Reply[T], err error, header string, row func(T, ServerInfo) []any) error {
	if err != nil && len(replies) == 0 {
		return err
	}
	rows := make([][]string, len(replies))
	for i, r := range replies {
		for _, value := range append([]any{r.Server.Name}, row(r.Data, r.Server)...) {
			cell := fmt.Sprint(value)
			if strings.ContainsFunc(cell, func(r rune) bool { return !unicode.IsPrint(r) }) {
				cell = strconv.Quote(cell) // clients choose their own names
			}
			rows[i] = append(rows[i], cell)
		}
	}
	return errors.Join(con.Print(replies, strings.Fields("SERVER "+header), rows), err)
}

// collect reads a paged list.
func collect[T any](pages iter.Seq2[Reply[T], error]) ([]Reply[T], error) {
	replies, errs := []Reply[T]{}, []error{}
	for r, err := range pages {
		if err != nil {
			errs = append(errs, err)
		} else {
			replies = append(replies, r)
		}
	}
	return replies, errors.Join(errs...)
}

func listServers(_ *flag.FlagSet, f *Filter) job {
	return func(ctx context.Context, con core.Console, c *Client) error {
		replies, err := c.Statsz(ctx, *f)
		return show(con, replies, err, "CLUSTER VERSION JETSTREAM CONNS SUBS SLOW MEMORY CPU UPTIME", func(z Statsz, s ServerInfo) []any {
			jetStream := "no"
			if s.JetStream {
				jetStream = cmp.Or(s.Domain, "yes")
			}
			return []any{
				s.Cluster, s.Version, jetStream, z.Connections, z.Subscriptions, z.SlowConsumers,
				core.Size(z.Mem), fmt.Sprintf("%.0f%%", z.CPU), s.Time.Sub(z.Start).Round(time.Second),
			}
		})
	}
}

func listHealth(flags *flag.FlagSet, f *Filter) job {
	opts := HealthzOptions{Details: true}
	flags.BoolVar(&opts.JSMetaOnly, "no-streams", false, "do not check streams and consumers")
	flags.BoolVar(&opts.LeafRemotesConnected, "leafs", false, "require leaf nodes to be linked to their hubs")
	return func(ctx context.Context, con core.Console, c *Client) error {
		opts.Filter = *f
		replies, err := c.Healthz(ctx, opts)
		var unhealthy []string
		for _, r := range replies {
			if !r.Data.OK() {
				unhealthy = append(unhealthy, r.Server.Name)
			}
		}
		if len(unhealthy) > 0 {
			err = errors.Join(err, fmt.Errorf("unhealthy: %s", strings.Join(unhealthy, ", ")))
		}
		return show(con, replies, err, "CLUSTER STATUS PROBLEM", func(h Health, s ServerInfo) []any {
			problem := h.Reason()
			if more := len(h.Errors) - 1; more > 0 {
				problem += fmt.Sprintf(" (and %d more, which --json lists)", more)
			}
			return []any{s.Cluster, h.Status, problem}
		})
	}
}

func listConnections(flags *flag.FlagSet, f *Filter) job {
	opts := ConnzOptions{Auth: true}
	flags.StringVar(&opts.Account, "account", "", "only this account's")
	flags.StringVar(&opts.User, "of-user", "", "only this user's")
	flags.StringVar(&opts.Subject, "subject", "", "only those subscribed to this subject; needs --account")
	flags.StringVar(&opts.Sort, "sort", "", "order on each server: cid, subs, pending, msgs_to, msgs_from, bytes_to, bytes_from, idle, uptime or rtt")
	closed := flags.Bool("closed", false, "list recently closed connections, with the reason")
	return func(ctx context.Context, con core.Console, c *Client) error {
		last := "IDLE"
		if opts.Filter = *f; *closed {
			opts.State, last = Closed, "REASON"
		}
		replies, err := collect(c.Connections(ctx, opts))
		for i := range replies {
			replies[i].Data.JWT = "" // a bearer token is a secret
		}
		return show(con, replies, err, "CID KIND NAME ACCOUNT USER ADDRESS SUBS IN OUT PENDING RTT "+last, func(n Connection, _ ServerInfo) []any {
			return []any{
				n.CID, n.Kind, n.Name, n.Account, n.User, fmt.Sprintf("%s:%d", n.IP, n.Port), n.Subscriptions,
				n.InMsgs, n.OutMsgs, core.Size(n.PendingBytes), n.RTT, cmp.Or(n.Reason, n.Idle),
			}
		})
	}
}

func listJetStream(flags *flag.FlagSet, f *Filter) job {
	streams := flags.Bool("streams", false, "list every replica of every stream")
	account := flags.String("account", "", "list this account's streams")
	return func(ctx context.Context, con core.Console, c *Client) error {
		if *streams || *account != "" {
			return listStreams(con, c.JetStreamAccounts(ctx, JszOptions{Filter: *f, Account: *account, Streams: true}))
		}
		replies, err := c.Jsz(ctx, JszOptions{Filter: *f})
		return show(con, replies, err, "CLUSTER DOMAIN ROLE STREAMS CONSUMERS MESSAGES MEMORY STORAGE API-ERRORS", func(z Jsz, s ServerInfo) []any {
			role := "off"
			if !z.Disabled {
				meta := cmp.Or(z.Meta, &MetaGroup{Leader: s.Name})
				role = roleOf(s, meta.Leader)
			}
			return []any{s.Cluster, s.Domain, role, z.Streams, z.Consumers, z.Messages, core.Size(z.Memory), core.Size(z.Storage), z.API.Errors}
		})
	}
}

type accountStream struct {
	Account string `json:"account"`
	Stream
}

func listStreams(con core.Console, pages iter.Seq2[Reply[JetStreamAccount], error]) error {
	accounts, err := collect(pages)
	streams := []Reply[accountStream]{}
	for _, r := range accounts {
		for _, stream := range r.Data.Streams {
			streams = append(streams, Reply[accountStream]{r.Server, accountStream{r.Data.Name, stream}})
		}
	}
	return show(con, streams, err, "ACCOUNT STREAM ROLE MESSAGES SIZE LAST-SEQ CONSUMERS", func(z accountStream, s ServerInfo) []any {
		role := roleOf(s, cmp.Or(z.Cluster, &Placement{Leader: s.Name}).Leader)
		return []any{z.Account, z.Name, role, z.State.Msgs, core.Size(z.State.Bytes), z.State.LastSeq, z.State.Consumers}
	})
}

func roleOf(s ServerInfo, leader string) string {
	switch leader {
	case s.Name:
		return "leader"
	case "":
		return "no leader"
	}
	return "follower"
}
