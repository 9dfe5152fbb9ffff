// Package claimstore keeps the claims to patterns in a JetStream bucket, so that
// reservations outlive every host. It uses plain requests, since it must notice a
// denial at once, and must read without a leader.
package claimstore

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/wildcard"
)

// These names, the keys and the JSON of table.Claim are stored, and outlive a release.
const (
	stream = "KV_PATCHBAY_ROUTES"
	keys   = "$KV.PATCHBAY_ROUTES."
	// releasedFor is how long the store remembers a released claim.
	releasedFor = "720h"
)

const parallelWrites = 64

// repeats are the times at which an unanswered request is sent again. A bucket that is new, or
// between leaders, can drop one, and a subscriber to ">" keeps the server from saying so.
var repeats = []time.Duration{400 * time.Millisecond, 900 * time.Millisecond, 1400 * time.Millisecond}

// ErrUnusable means that there is no store, or that it failed a moment ago.
var ErrUnusable = errors.New("reservations cannot be stored")

// Store is safe for concurrent use.
type Store struct {
	Conn *natsconn.Conn
	Log  *slog.Logger
	// APIPrefix starts the subjects of JetStream's API, if it is not the default.
	APIPrefix string

	opening sync.Mutex
	health  health
}

// key starts with the digest of its ending, so that a server finds a topic's keys
// without a scan. It ends in the topic, so that permissions can guard it.
func key(name, ending string) string {
	if wildcard.Has(ending) {
		return keys + "*." + name + "." + ending
	}
	return keys + digest(ending) + "." + name + "." + ending
}

func keyOf(p *pattern.Pattern) string { return key(digest(p.String()), wire.Publishable(p.Topic)) }

func digest(text string) string { return strconv.FormatUint(pattern.Digest(text), 16) }

// Load returns the claims whose topic overlaps topic.
func (s *Store) Load(ctx context.Context, topic string) (claims []table.Claim, err error) {
	err = s.use(ctx, func() error {
		for _, ending := range append(wire.WildSubjects(topic), topic) {
			if err := s.read(ctx, key("*", ending), func(c table.Claim, _ string) {
				if wildcard.Overlap(c.Parsed.Topic, topic) {
					claims = append(claims, c)
				}
			}); err != nil {
				return err
			}
		}
		return nil
	})
	return claims, err
}

// Save stores claims, and shows saved what the store then has for each.
// A claim that own accepts is of a running holder, and needs no look at what it replaces.
func (s *Store) Save(ctx context.Context, claims []table.Claim, own func(table.Claim) bool, saved func(table.Claim)) error {
	return s.use(ctx, func() error {
		writes, ctx := errgroup.WithContext(ctx)
		writes.SetLimit(parallelWrites)
		for _, c := range claims {
			writes.Go(func() (err error) {
				if own(c) {
					err = s.write(ctx, c, nats.Header{})
				} else {
					c, err = s.replace(ctx, c)
				}
				if err == nil {
					saved(c)
				}
				return err
			})
		}
		return writes.Wait()
	})
}

// replace stores a claim unless the store has a better one, and returns the better.
func (s *Store) replace(ctx context.Context, c table.Claim) (_ table.Claim, err error) {
	for range 3 {
		var stored table.Claim
		header := nats.Header{}
		err := s.read(ctx, keyOf(c.Parsed), func(found table.Claim, sequence string) {
			stored = found
			header.Set(jetstream.ExpectedLastSubjSeqHeader, sequence)
		})
		if err != nil || !c.Outranks(&stored) {
			return stored, err
		}
		if err = s.write(ctx, c, header); !natsconn.IsJetStreamConflict(err) && !natsconn.IsJetStreamTransient(err) {
			return c, err
		}
	}
	return c, errContended
}

func (s *Store) write(ctx context.Context, c table.Claim, header nats.Header) error {
	msg := &nats.Msg{Subject: keyOf(c.Parsed), Header: header}
	if s.APIPrefix != "" {
		msg.Subject = s.api(msg.Subject)
	}
	msg.Data, _ = json.Marshal(c) // only text, numbers and a time
	if c.Released && s.health.expires.Load() {
		header.Set(jetstream.MsgTTLHeader, releasedFor)
	}
	_, err := s.request(ctx, msg)
	return err
}

func (s *Store) api(subject string) string {
	if s.APIPrefix == "" {
		return jetstream.DefaultAPIPrefix + subject
	}
	return strings.TrimSuffix(s.APIPrefix, ".") + "." + subject
}

// request returns the stream's configuration, if JetStream's answer has one.
func (s *Store) request(ctx context.Context, msg *nats.Msg) (jetstream.StreamConfig, error) {
	var answer struct {
		Config jetstream.StreamConfig `json:"config"`
		Error  *jetstream.APIError    `json:"error"`
	}
	err := s.ask(ctx, msg, 1, func(reply *nats.Msg) (bool, error) { return false, json.Unmarshal(reply.Data, &answer) })
	if err == nil && answer.Error != nil {
		err = answer.Error
	}
	return answer.Config, err
}

// ask sends a request, and gives take its replies, of which there are at most n, for as long as it wants more.
func (s *Store) ask(ctx context.Context, msg *nats.Msg, n int, take func(*nats.Msg) (more bool, _ error)) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	replies := make(chan *nats.Msg, n*(1+len(repeats)))
	msg.Reply = s.Conn.NewInbox()
	sub, err := s.Conn.ChanSubscribe(msg.Reply, replies)
	if err != nil {
		return err
	}
	defer sub.Unsubscribe() //nolint:errcheck // the replies are in
	mark, look := s.Conn.LastError(), time.NewTicker(10*time.Millisecond)
	defer look.Stop()
	began, due, err := time.Now(), repeats, s.Conn.PublishMsg(msg)
	for more := true; more && err == nil; {
		select {
		case reply := <-replies:
			if natsconn.NoResponders(reply) {
				return nats.ErrNoResponders
			}
			due = nil
			more, err = take(reply)
		case <-look.C:
			if denied := s.Conn.DeniedSince(&mark); denied != nil && sameUse(denied.Subject, msg.Subject) {
				return denied
			}
			if len(due) > 0 && time.Since(began) > due[0] {
				due, err = due[1:], s.Conn.PublishMsg(msg)
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

// sameUse lets the denial of one key stand for others, since a connection keeps only its last error.
func sameUse(a, b string) bool {
	return a == b || strings.Contains(a, keys) && strings.Contains(b, keys)
}
