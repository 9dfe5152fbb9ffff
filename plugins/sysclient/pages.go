package sysclient

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
)

const (
	defaultLimit = 1024
	// maxRewinds ends the search for skipped entries on a server whose list never holds still.
	maxRewinds = 64
	// largestPage keeps an answer well below the 64 MiB that a server holds for one connection.
	largestPage = 150_000
)

// Connections yields every connection that opts chooses, server by server.
// Limit is the size of a page. An error for some servers is yielded last.
func (c *Client) Connections(ctx context.Context, opts ConnzOptions) iter.Seq2[Reply[Connection], error] {
	return pager[Connz, Connection, uint64]{
		fetch: func(f Filter, r Range) ([]Reply[Connz], error) {
			page := opts
			page.Filter, page.Range = f, r
			return c.Connz(ctx, page)
		},
		items: func(z Connz) []Connection { return z.Connections },
		key:   func(conn Connection) uint64 { return conn.CID },
	}.all(opts.Filter, opts.Range)
}

// Subscriptions yields every subscription that opts chooses, as Connections does.
// Servers before 2.15.3 page them in no stable order, so each of those is asked for its whole list.
func (c *Client) Subscriptions(ctx context.Context, opts SubszOptions) iter.Seq2[Reply[Subscription], error] {
	return pager[Subsz, Subscription, Subscription]{
		fetch: func(f Filter, r Range) ([]Reply[Subsz], error) {
			return c.Subsz(ctx, SubszOptions{f, r, true, opts.Account, opts.Test})
		},
		items: func(z Subsz) []Subscription { return z.Subscriptions },
		key: func(s Subscription) Subscription {
			s.Msgs = 0
			return s
		},
		unordered: func(s ServerInfo) bool { return !sortsSubscriptions(s.Version) },
	}.all(opts.Filter, opts.Range)
}

// sortsSubscriptions reports whether a server's pages of subscriptions come in a stable order.
func sortsSubscriptions(version string) bool {
	have := make([]int, 3)
	_, err := fmt.Sscanf(version, "%d.%d.%d", &have[0], &have[1], &have[2])
	return err == nil && slices.Compare(have, []int{2, 15, 3}) >= 0
}

// JetStreamAccounts yields every account's JetStream on each server, as Connections does.
func (c *Client) JetStreamAccounts(ctx context.Context, opts JszOptions) iter.Seq2[Reply[JetStreamAccount], error] {
	// A server that lacks the named account would list all the others.
	opts.Accounts = opts.Account == ""
	return pager[Jsz, JetStreamAccount, string]{
		fetch: func(f Filter, r Range) ([]Reply[Jsz], error) {
			page := opts
			page.Filter, page.Range = f, r
			page.LeaderOnly = opts.LeaderOnly && r.Offset == opts.Offset // a leader that steps down would fall silent
			return c.Jsz(ctx, page)
		},
		items: func(z Jsz) []JetStreamAccount { return z.Details },
		key:   func(a JetStreamAccount) string { return a.ID },
	}.all(opts.Filter, opts.Range)
}

type pager[P, T any, K comparable] struct {
	fetch func(Filter, Range) ([]Reply[P], error)
	items func(P) []T
	key   func(T) K
	// unordered, if set, says which servers list in another order for each page.
	unordered func(ServerInfo) bool
}

func (p pager[P, T, K]) all(f Filter, r Range) iter.Seq2[Reply[T], error] {
	r = Range{max(r.Offset, 0), cmp.Or(max(r.Limit, 0), defaultLimit)}
	return func(yield func(Reply[T], error) bool) {
		firsts, err := p.fetch(f, r)
		for _, first := range firsts {
			read := p.follow
			if p.unordered != nil && p.unordered(first.Server) && len(p.items(first.Data)) >= r.Limit {
				read = p.whole
			}
			if !read(first, r, yield) {
				return
			}
		}
		if err != nil {
			yield(Reply[T]{}, err)
		}
	}
}

// whole yields one server's list from a single page.
func (p pager[P, T, K]) whole(first Reply[P], start Range, yield func(Reply[T], error) bool) bool {
	page, err := One(p.fetch(Filter{Server: first.Server.ID}, Range{start.Offset, largestPage + 1}))
	items := p.items(page)
	for _, item := range items {
		if !yield(Reply[T]{first.Server, item}, nil) {
			return false
		}
	}
	if len(items) > largestPage {
		err = ErrIncomplete.Withf("server %s cannot page its list, which has more than %d entries: choose an account or a subject", first.Server.Name, largestPage)
	}
	return err == nil || yield(Reply[T]{Server: first.Server}, err)
}

// follow yields one server's list. Servers keep no snapshot, so entries that go
// away shift the rest forward. Each page therefore starts with an entry already
// seen; if it does not, some were skipped, and it steps back.
func (p pager[P, T, K]) follow(first Reply[P], start Range, yield func(Reply[T], error) bool) bool {
	seen, at, items := map[K]bool{}, start, p.items(first.Data)
	for rewinds, gaps := 0, false; ; {
		if shifted := at.Offset > start.Offset && (len(items) == 0 || !seen[p.key(items[0])]); shifted && rewinds < maxRewinds {
			at.Offset = max(at.Offset-start.Limit<<min(rewinds, 16), start.Offset)
			rewinds++
		} else {
			gaps = gaps || shifted
			for _, item := range items {
				if key := p.key(item); !seen[key] {
					if seen[key] = true; !yield(Reply[T]{first.Server, item}, nil) {
						return false
					}
				}
			}
			if len(items) < at.Limit {
				return !gaps || yield(Reply[T]{Server: first.Server},
					ErrIncomplete.Withf("the list of server %s changed too fast to be read whole: raise the limit of a page", first.Server.Name))
			}
			at = Range{at.Offset + len(items) - 1, start.Limit + 1}
		}
		page, err := One(p.fetch(Filter{Server: first.Server.ID}, at))
		if err != nil {
			return yield(Reply[T]{Server: first.Server}, err)
		}
		items = p.items(page)
	}
}
