package streaming

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/group"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/store"
)

// Status is a subscription as the server sees it.
type Status struct {
	Subject  string `json:"subject"`
	Group    string `json:"group"`
	Kind     string `json:"kind"` // durable, queue, ephemeral, ephemeral-queue or fan-out
	Stream   string `json:"stream"`
	Consumer string `json:"consumer"`
	// Lag counts the messages that are not settled, InFlight of them delivered.
	Lag         uint64 `json:"lag"`
	InFlight    int    `json:"inFlight"`
	Redelivered int    `json:"redelivered"`
	DeadLetters uint64 `json:"deadLetters"`
	// Replays counts replayed dead letters that are not settled.
	Replays uint64 `json:"replays"`
}

// Subscriptions lists the subscriptions of every service in the account, running or not.
func (s *Streams) Subscriptions(ctx context.Context) ([]Status, error) {
	if err := s.ready(); err != nil {
		return nil, err
	}
	return fault.Persist(ctx, s.subscriptions)
}

func (s *Streams) subscriptions(ctx context.Context) ([]Status, error) {
	streams, err := s.store.Streams(ctx)
	if err != nil {
		return nil, err
	}
	list, letters := []Status{}, map[string]uint64{}
	for _, in := range streams {
		name := in.Config.Name
		if in.State.Consumers == 0 && name != format.DeadStream {
			continue
		}
		t, err := s.store.JS.Stream(ctx, name)
		if err == nil && name == format.DeadStream {
			if in, err = t.Info(ctx, jetstream.WithSubjectFilter(format.OwnPrefix+">")); err == nil {
				maps.Copy(letters, in.State.Subjects)
			}
		}
		var consumers []*jetstream.ConsumerInfo
		if err == nil {
			consumers, err = store.Consumers(ctx, t)
		}
		if err != nil && !fault.Missing(err) {
			return nil, err
		}
		for _, c := range consumers {
			if meta := c.Config.Metadata; name == format.DeadStream {
				letters[format.ReplayPrefix+c.Name] = store.Lag(c) // settled replays stay stored for a moment
			} else if meta[format.KeyFormat] == format.Version {
				list = append(list, Status{
					Subject: c.Config.FilterSubject, Group: meta[format.KeyGroup], Kind: meta[format.KeyKind], Stream: name, Consumer: c.Name,
					Lag: store.Lag(c), InFlight: c.NumAckPending, Redelivered: c.NumRedelivered,
				})
			}
		}
	}
	for i := range list {
		list[i].DeadLetters, list[i].Replays = letters[format.LetterPrefix+list[i].Consumer], letters[format.ReplayPrefix+list[i].Consumer]
	}
	slices.SortFunc(list, func(a, b Status) int {
		return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Consumer, b.Consumer))
	})
	return list, nil
}

func (s *Streams) members(ctx context.Context, consumer string) (group.Members, error) {
	domain, err := s.store.Domain(ctx)
	return group.Members{Conn: s.store.Conn, Consumer: consumer, Domain: domain}, err
}

// Handover says which position Move gives to which group.
type Handover struct {
	Subject string
	// From and To are groups as Status shows them: a service's name, a Group or a
	// Queue, followed by a colon and the Durable name if there is one.
	From, To string
	// Queue says that To is a queue group.
	Queue bool
	// Replace allows it to overwrite a position that To already has.
	Replace bool
}

// Move hands a durable position, with its dead letters, to another group. Neither may be running. It returns
// the sequence after which that group goes on. Messages beyond it that overtook a retry come again.
func (s *Streams) Move(ctx context.Context, h Handover) (floor uint64, _ error) {
	to := Subscription{Subject: h.Subject}
	if to.Group, to.Durable, _ = strings.Cut(h.To, ":"); to.Group == "" {
		return 0, core.ErrInvalid.Withf("the group to move to has no name")
	} else if h.Queue {
		to.Queue, to.Group = to.Group, ""
	}
	if err := invalid(to.check()); err != nil {
		return 0, err
	}
	id := to.identity("", "", "")
	from, err := s.checkHandover(ctx, h, id)
	if err != nil {
		return 0, err
	}
	t, err := s.store.Lookup(ctx, from.Stream)
	if err != nil {
		return 0, err
	}
	old, err := t.Consumer(ctx, from.Consumer)
	if err != nil {
		return 0, err
	}
	// The old position goes last, so that a move that fails half-way can be repeated.
	if err := s.moveLetters(ctx, from.Consumer, id); err != nil {
		return 0, err
	}
	return format.FloorOf(old.CachedInfo()), s.moveConsumer(ctx, t, old.CachedInfo(), id)
}

// checkHandover returns the subscription that is to be moved.
func (s *Streams) checkHandover(ctx context.Context, h Handover, to format.Identity) (from Status, _ error) {
	list, err := s.Subscriptions(ctx)
	if err != nil {
		return from, err
	}
	taken := slices.ContainsFunc(list, func(st Status) bool { return st.Consumer == to.Consumer })
	list = slices.DeleteFunc(list, func(st Status) bool {
		return st.Subject != h.Subject || st.Group != h.From || !format.Kind(st.Kind).Lasts() || st.Consumer == to.Consumer
	})
	switch {
	case len(list) == 0:
		return from, core.ErrNotFound.Withf("group %q has no durable position on %q that could move to %q", h.From, h.Subject, h.To)
	case len(list) > 1:
		return from, core.ErrInvalid.Withf("both a service and a queue group are named %q", h.From)
	case taken && !h.Replace:
		return from, core.ErrInvalid.Withf("group %q already has a position on %q; give --replace to overwrite it", h.To, h.Subject)
	}
	for _, side := range [][2]string{{h.From, list[0].Consumer}, {h.To, to.Consumer}} {
		members, err := s.members(ctx, side[1])
		if err != nil {
			return from, err
		}
		if members.Any(ctx, group.Member, group.Pulling) {
			return from, core.ErrInvalid.Withf("group %q is running; stop it first", side[0])
		}
	}
	return list[0], nil
}

func (s *Streams) moveLetters(ctx context.Context, from string, to format.Identity) error {
	for _, prefix := range []string{format.LetterPrefix, format.ReplayPrefix} {
		err := s.eachLetter(ctx, prefix+from, Filter{}, func(t jetstream.Stream, l format.Letter) error {
			ctx, cancel := context.WithTimeout(ctx, s.cfg.PublishTimeout)
			defer cancel()
			l.Group, l.Consumer = to.Group, to.Consumer
			return s.refile(ctx, t, l, prefix, "move")
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Streams) moveConsumer(ctx context.Context, t jetstream.Stream, old *jetstream.ConsumerInfo, to format.Identity) error {
	remove := func(name string) error {
		if err := t.DeleteConsumer(ctx, name); err != nil && !fault.Missing(err) {
			return err
		}
		return s.store.Erase(ctx, format.PositionPrefix+name)
	}
	cfg := old.Config
	cfg.Name, cfg.Durable, cfg.Metadata, cfg.OptStartTime = to.Consumer, to.Consumer, to.Metadata(nuid.Next()), nil
	err := remove(to.Consumer)
	if t.CachedInfo().Config.Retention == jetstream.WorkQueuePolicy { // it has only unhandled messages, and allows one consumer for each
		err = errors.Join(err, remove(old.Name))
	} else {
		cfg.DeliverPolicy, cfg.OptStartSeq = jetstream.DeliverByStartSequencePolicy, format.FloorOf(old)+1
	}
	if err == nil {
		_, err = t.CreateConsumer(ctx, cfg)
	}
	if err != nil {
		return err
	}
	return remove(old.Name)
}
