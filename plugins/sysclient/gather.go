package sysclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/natsconn"
)

const (
	statszPing = "$SYS.REQ.SERVER.PING.STATSZ"
	// maxListed is how many servers an error names as alternatives.
	maxListed = 20
)

// gathering is a query under way. Its census is taken alongside it each time,
// since a remembered one would hide a server that has joined.
type gathering struct {
	*request
	filter  Filter
	census  census
	answers map[string]answer // by ID

	counted, admitted int               // the most servers that any counts; those in the census that the filter admits
	owing             map[string]string // their names by ID, until they answer
	unserved          bool              // nobody subscribes to the query's subject
}

func (c *Client) gather(ctx context.Context, q *request) ([]answer, error) {
	g := gathering{request: q, filter: q.opts.filter(), census: census{}, answers: map[string]answer{}, owing: map[string]string{}}
	body, err := q.body()
	if err := cmp.Or(err, g.filter.check(), ctx.Err()); err != nil {
		return nil, err
	}
	box, err := c.openInbox(ctx)
	if err != nil {
		return nil, err
	}
	defer box.Close()
	var toCensus, toQuery string
	if !q.direct() {
		toCensus = box.ask(statszPing, nil)
	}
	if toQuery = toCensus; q.subject() != statszPing {
		toQuery = box.ask(q.subject(), body)
	}
	for end := driver.Now() + c.timeout + q.longer; !g.done(); {
		msg, err := box.next(end - driver.Now())
		if msg != nil {
			err = g.take(msg, msg.Subject == toCensus, msg.Subject == toQuery)
		}
		if err != nil {
			return nil, err
		}
		if msg == nil {
			break
		}
		if g.unserved && toCensus == "" {
			toCensus = box.ask(statszPing, nil) // to tell a wrong ID from a wrong account
		}
	}
	if len(g.census) == 0 && (!q.direct() || len(g.answers) == 0) {
		if toCensus == "" && box.denial() == nil {
			return nil, errors.Join(&IncompleteError{Missing: []string{g.filter.Server}}, ctx.Err())
		}
		return nil, box.silence(ctx)
	}
	answers, err := g.result(&c.known)
	if errors.Is(err, ErrIncomplete) {
		err = errors.Join(box.denial(), err, ctx.Err())
	}
	return answers, err
}

func (g *gathering) take(msg *nats.Msg, forCensus, forQuery bool) error {
	if natsconn.NoResponders(msg) {
		if forCensus {
			return errNoSystemAccess()
		}
		g.unserved = true
		return nil
	}
	a, err := readAnswer(msg.Data)
	if err != nil {
		return ErrServer.Withf("unreadable answer to %s: %w", g.name, err)
	}
	id := a.Server.ID
	if _, again := g.census[id]; forCensus && !again {
		r, err := decodeAnswer[Statsz](a)
		if err != nil {
			return err
		}
		g.census[id], g.counted = r, max(g.counted, r.Data.ActiveServers)
		if g.filter.admits(r.Server) {
			if g.admitted++; g.speaks == nil || g.speaks(r) {
				g.owing[id] = r.Server.Name
			}
		}
	}
	if forQuery {
		g.answers[id] = a
	}
	if _, answered := g.answers[id]; answered {
		delete(g.owing, id)
	}
	return nil
}

// foundOne reports whether the one server that the filter names has answered.
func (g *gathering) foundOne() bool {
	if g.filter.Server == "" {
		return false
	}
	for id, a := range g.answers {
		// An ordinary account gets some answers too, but none to the census.
		if _, counted := g.census[id]; g.filter.admits(a.Server) && (counted || g.direct()) {
			return true
		}
	}
	return false
}

func (g *gathering) done() bool {
	return g.foundOne() || (len(g.owing) == 0 || g.unserved) && len(g.census) >= g.counted && g.census.complete()
}

func (g *gathering) result(known *memory) (answers []answer, _ error) {
	for id, a := range g.answers {
		if r, counted := g.census[id]; counted && a.Server.Version == "" {
			a.Server = r.Server // IDZ ignores filters, and says too little to apply them
		}
		if g.filter.admits(a.Server) {
			answers = append(answers, a)
		}
	}
	if g.foundOne() {
		return answers, nil
	}
	lack := known.absent(g.census, g.filter)
	lack.Missing = slices.AppendSeq(lack.Missing, maps.Values(g.owing))
	slices.Sort(lack.Missing)
	switch {
	case g.unserved && g.admitted > 0:
		return nil, ErrServer.Withf("it does not know the request %s", g.name)
	case len(lack.Missing)+lack.Unnamed > 0:
		return answers, &lack
	case g.admitted == 0 && len(answers) == 0:
		names := slices.Sorted(maps.Keys(g.census.names()))
		if len(names) > maxListed {
			names = append(names[:maxListed], fmt.Sprintf("and %d more", len(names)-maxListed))
		}
		return nil, ErrNoServer.Withf("the servers are %s", strings.Join(names, ", "))
	}
	return answers, nil
}
