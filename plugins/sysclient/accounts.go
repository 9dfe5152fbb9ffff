package sysclient

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/wildcard"
)

const (
	// maxAccountName keeps a subject far from the length at which a server closes the connection.
	maxAccountName = 1024
	// ownQuiet ends the queries of an ordinary account, which cannot count the servers.
	ownQuiet = 300 * time.Millisecond
)

func askAccount[T any](ctx context.Context, c *Client, q request) ([]Reply[T], error) {
	if a := q.account; a == "PING" || len(a) > maxAccountName || !wildcard.Publishable(a) || strings.Contains(a, ".") {
		return nil, core.ErrInvalid.Withf("the query needs an account whose name is one token of a subject, and not PING")
	}
	return ask[T](ctx, c, q)
}

// AccountInfo describes opts.Account as each server holds it.
func (c *Client) AccountInfo(ctx context.Context, opts AccountOptions) ([]Reply[Account], error) {
	return askAccount[Account](ctx, c, request{name: "INFO", account: opts.Account, opts: opts})
}

// AccountConnz returns one page of the connections of opts.Account on each server.
func (c *Client) AccountConnz(ctx context.Context, opts ConnzOptions) ([]Reply[Connz], error) {
	return askAccount[Connz](ctx, c, request{name: "CONNZ", account: opts.Account, opts: opts})
}

// AccountSubsz returns one page of the subscriptions of opts.Account on each server.
func (c *Client) AccountSubsz(ctx context.Context, opts SubszOptions) ([]Reply[Subsz], error) {
	return askAccount[Subsz](ctx, c, request{name: "SUBSZ", account: opts.Account, opts: opts})
}

// AccountLeafz returns the leaf links of opts.Account on each server.
func (c *Client) AccountLeafz(ctx context.Context, opts LeafzOptions) ([]Reply[Leafz], error) {
	return askAccount[Leafz](ctx, c, request{name: "LEAFZ", account: opts.Account, opts: opts})
}

// AccountJsz returns the JetStream of opts.Account on each server. One without JetStream refuses.
func (c *Client) AccountJsz(ctx context.Context, opts JszOptions) ([]Reply[JetStreamAccount], error) {
	return askAccount[JetStreamAccount](ctx, c, request{name: "JSZ", account: opts.Account, opts: opts})
}

// AccountStatz returns the usage of accounts on each server.
func (c *Client) AccountStatz(ctx context.Context, opts AccountStatzOptions) ([]Reply[AccountStatz], error) {
	// Otherwise an idle server stays silent, and could not be told from a dead one.
	all := opts
	all.IncludeUnused = true
	replies, err := ask[AccountStatz](ctx, c, request{name: "STATZ", account: "PING", opts: all})
	for i := range replies {
		d := &replies[i].Data
		d.Accounts = slices.DeleteFunc(d.Accounts, func(u AccountUsage) bool { return u.TotalConns == 0 && !opts.IncludeUnused })
	}
	return replies, err
}

// AccountConns returns the usage of opts.Account on each server where it has a client.
func (c *Client) AccountConns(ctx context.Context, opts AccountOptions) ([]Reply[AccountUsage], error) {
	// Only those servers answer CONNS, so STATZ first says which they are.
	all := AccountStatzOptions{Filter: opts.Filter, IncludeUnused: true}
	usage, err := askAccount[AccountStatz](ctx, c, request{name: "STATZ", account: opts.Account, opts: all})
	if len(usage) == 0 {
		return nil, err
	}
	idle := map[string]bool{}
	for _, r := range usage {
		idle[r.Server.ID] = len(r.Data.Accounts) == 0 || r.Data.Accounts[0].Conns == 0
	}
	speaks := func(r Reply[Statsz]) bool { return !idle[r.Server.ID] }
	return ask[AccountUsage](ctx, c, request{name: "CONNS", account: opts.Account, opts: opts.Filter, speaks: speaks})
}

// User says who the client's connection is logged in as. Any account may ask.
func (c *Client) User(ctx context.Context) (User, error) {
	// In a cluster of nats-server 2.10 the quickest server answers, but only the client's own knows its permissions and expiry.
	const tries = 20
	for range tries {
		replies, err := askOwn[User](ctx, c, "$SYS.REQ.USER.INFO", &request{opts: Filter{}}, 0)
		if err != nil {
			return User{}, err
		}
		if own, err := c.ownServer(ctx); err != nil {
			return User{}, err
		} else if replies[0].Server.ID == own {
			return replies[0].Data, nil
		}
	}
	return User{}, ErrServer.Withf("only other servers than the client's own answer")
}

// ownServer returns the ID of the server that the client is connected to, or "" if there is none.
func (c *Client) ownServer(ctx context.Context) (string, error) {
	nc, err := c.connection()
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	id := make(chan string, 1)
	if err := natsconn.Within(ctx, func() error { id <- nc.ConnectedServerId(); return nil }); err != nil {
		return "", core.ErrUnavailable.Withf("%w", err)
	}
	return <-id, nil
}

// OwnConnz returns one page of an ordinary account's own connections on each
// server. Such an account cannot count the servers, so the query ends after
// 300 ms without an answer, and cannot tell if one is missing.
func (c *Client) OwnConnz(ctx context.Context, opts ConnzOptions) ([]Reply[Connz], error) {
	return askOwn[Connz](ctx, c, "$SYS.REQ.ACCOUNT.PING.CONNZ", &request{opts: opts}, ownQuiet)
}

// OwnStatz returns an ordinary account's own usage on each server. It ends as OwnConnz does.
func (c *Client) OwnStatz(ctx context.Context, f Filter) ([]Reply[AccountStatz], error) {
	opts := AccountStatzOptions{Filter: f, IncludeUnused: true}
	return askOwn[AccountStatz](ctx, c, "$SYS.REQ.ACCOUNT.PING.STATZ", &request{opts: opts}, ownQuiet)
}

func askOwn[T any](ctx context.Context, c *Client, subject string, q *request, quiet time.Duration) ([]Reply[T], error) {
	f := q.opts.filter()
	body, err := q.body()
	if err := errors.Join(err, f.check()); err != nil {
		return nil, err
	}
	box, err := c.openInbox(ctx)
	if err != nil {
		return nil, err
	}
	defer box.Close()
	box.ask(subject, body)
	var answers []answer
	for end := driver.Now() + c.timeout; ; {
		msg, err := box.next(end - driver.Now())
		switch {
		case err != nil:
			return nil, err
		case msg == nil && len(answers) == 0:
			return nil, box.silence(ctx)
		case msg == nil:
			return decodeAll[T](answers, ctx.Err())
		case natsconn.NoResponders(msg):
			return nil, ErrNoSystemAccess.Withf("the server has none")
		}
		a, err := readAnswer(msg.Data)
		if err != nil {
			return nil, ErrServer.Withf("unreadable answer: %w", err)
		}
		if f.admits(a.Server) {
			answers, end = append(answers, a), driver.Now()+quiet
		}
	}
}
