// Package group lets the processes that share a position find each other, agree on one that pulls, and take work from it.
package group

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
)

// answerTime is how long the other members have to answer. Where there is none, the server says so at once.
const answerTime = time.Second

// Role is something that a member can be. Others can ask whether anyone is.
type Role string

// The roles.
const (
	// Pulling members take messages for themselves. Those of every release answer for it.
	Pulling Role = ""
	// Member is every one, also while it waits for its turn.
	Member Role = "member"
	// Working members are Pulling, and not paused.
	Working Role = "working"
	// Strict members need a consumer with one message in flight.
	Strict Role = "strict"
	// Ordered members share their messages by key.
	Ordered Role = "ordered"
)

// Lineage is the role of the member in one process, which a reload replaces.
func Lineage(id string) Role { return Role("lineage." + id) }

// Members reaches the members of one position.
type Members struct {
	Conn     *natsconn.Conn
	Consumer string
	Domain   format.Domain
}

func (m Members) subject(role Role) string {
	if role == Pulling {
		return format.MembersPrefix + m.Consumer
	}
	return format.MembersPrefix + m.Consumer + "." + m.Domain.Token() + "." + string(role)
}

// Answer says yes for a role, while holds does, until it is unsubscribed. It calls nudged for each Nudge.
func (m Members) Answer(role Role, holds func() bool, nudged func()) (*nats.Subscription, error) {
	return m.Conn.Subscribe(m.subject(role), func(msg *nats.Msg) {
		switch {
		case msg.Reply == "":
			nudged()
		case holds() && (len(msg.Data) == 0 || string(msg.Data) == m.Domain.Token()):
			_ = msg.Respond(nil) // the asker gives up by itself
		}
	})
}

// Any reports whether a member has one of the roles.
func (m Members) Any(ctx context.Context, roles ...Role) bool {
	for _, role := range roles {
		ctx, cancel := context.WithTimeout(ctx, answerTime)
		_, err := m.Conn.RequestWithContext(ctx, m.subject(role), []byte(m.Domain.Token()))
		if cancel(); err == nil {
			return true
		}
	}
	return false
}

// Nudge makes every member look at the server. They also do so by themselves, so it may be lost.
func (m Members) Nudge() {
	_ = m.Conn.Publish(m.subject(Pulling), nil)
	_ = m.Conn.Publish(m.subject(Member), nil)
}
