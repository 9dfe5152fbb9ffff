package streaming

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/wildcard"
)

const (
	// bridgeTopic is the publish action's topic, and starts the topic of every delivery.
	bridgeTopic = "natss"
	maxSubject  = 240
)

func topicOf(subject string) string { return bridgeTopic + "." + subject }

// patternOf quotes the topic where it holds the pattern language's punctuation.
func patternOf(subject string) string {
	topic := topicOf(subject)
	if strings.ContainsAny(topic, `,:"\/`) {
		topic = quote(topic)
	}
	return "topic:" + topic
}

// quote writes printable text as a JSON string.
func quote(text string) string { return `"` + quoter.Replace(text) + `"` }

var quoter = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func checkName(setting, name string) error {
	if len(name) > driver.MaxQueueName || name != "" && !wildcard.Printable(name) {
		return fmt.Errorf("%s can have at most %d bytes, and no white space", setting, driver.MaxQueueName)
	}
	return nil
}

func checkSubject(subject string) error {
	if len(subject) > maxSubject {
		return fmt.Errorf("the subject has %d bytes, and the limit is %d", len(subject), maxSubject)
	}
	if _, err := wildcard.Check(subject); err != nil {
		return fmt.Errorf("subject %q %w", subject, err)
	}
	switch first, _, _ := strings.Cut(subject, "."); {
	case wildcard.Has(first):
		return fmt.Errorf("subject %q starts with a wildcard, and would capture NATS's own subjects", subject)
	case first == bridgeTopic || first[0] == '$' || first[0] == '_':
		return fmt.Errorf("subject %q is reserved, as are all that start with $, _ or %s", subject, bridgeTopic)
	}
	return nil
}

// checkLiteral is checkSubject for the subject of one message.
func checkLiteral(subject string) error {
	err := checkSubject(subject)
	if err == nil && wildcard.Has(subject) {
		err = fmt.Errorf("cannot publish to the wildcard %q", subject)
	}
	return err
}

// checkUnserved refuses a subject on which a route takes calls: the stream
// would store those calls, and answer them before the route does.
func (s *Streams) checkUnserved(ctx context.Context, subject string) error {
	nc := s.host.Conn()
	if inbox := nc.Opts.InboxPrefix; inbox != "" && wildcard.Overlap(subject, inbox+".>") {
		return core.ErrInvalid.Withf("subject %q collides with the connection's inboxes", subject)
	}
	if err := s.checkOwnRoutes(subject); err != nil {
		return err
	}
	entries, err := s.host.Table(ctx, subject)
	switch {
	case len(entries) > 0:
		return errCollision(subject, entries[0].Pattern)
	case errors.Is(err, core.ErrForbidden): // a host need not have the right to read the table
		return nil
	case errors.Is(err, nats.ErrConnectionClosed) && !nc.IsClosed(): // what a flush says when the link drops
		return nats.ErrDisconnected
	}
	return err
}

func (s *Streams) checkOwnRoutes(subject string) error {
	for _, route := range s.host.Routes() {
		if err := collision(route, subject); err != nil {
			return err
		}
	}
	return nil
}

// admitRoute refuses a route on a stored subject, and keeps one that takes stored messages off NATS.
func (s *Streams) admitRoute(route *core.Route) ([]core.RouteOption, error) {
	subjects := slices.Clone(s.cfg.Streams.Subjects)
	if s.ready() == nil {
		known, _ := s.store.Known()
		subjects = append(subjects, known...)
	}
	for _, sub := range s.list() {
		subjects = append(subjects, sub.subject)
	}
	if err := collision(route, subjects...); err != nil {
		return nil, err
	}
	return s.bridges.keepLocal(route)
}

func collision(route *core.Route, subjects ...string) error {
	info := route.Info()
	for _, subject := range subjects {
		if !info.Local && wildcard.Overlap(info.Topic, subject) {
			return errCollision(subject, info.Pattern)
		}
	}
	return nil
}

func errCollision(subject, pattern string) error {
	return core.ErrInvalid.Withf("stored subject %q collides with the served topic of %s", subject, pattern)
}
