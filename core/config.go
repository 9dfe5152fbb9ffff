package core

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/internal/clock"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// Config describes a host. The zero value is a host that stays in its process.
type Config struct {
	// Name is the service's name: letters, digits, - and _. Hosts with one name
	// are replicas of each other. The default is the program's file name.
	Name string
	// Version is the service's semantic version, for discovery. The default is 0.0.0.
	Version string
	// Description is shown in discovery.
	Description string
	// Conn is borrowed: the host never closes it or changes its callbacks.
	Conn *nats.Conn
	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// Timeout is the deadline of a call whose context has none. The default is 10 s.
	Timeout time.Duration
	// Limits bound each route that has none of its own.
	Limits Limits
	// MaxPayload bounds messages when Conn is nil. The default is 1 MiB, as on a server.
	MaxPayload Size
	// Heartbeat is how often the host tells a topic's other hosts that it is
	// alive. They give it up after three missed beats. The default is 3 s.
	Heartbeat time.Duration
	// TopicOnly sends every call, and asks callers to send theirs, as a message
	// of its own on the topic subject, where it can be watched or remapped.
	TopicOnly bool
	// Weight is this replica's share of the calls to each action that has no Weight
	// of its own, from 0 to 10,000. The default is 100. Write it as new(10).
	Weight *int
	// EventTokens sends the token of the call that a handler serves with every event
	// that it publishes. Otherwise only events with ForwardToken carry it.
	EventTokens bool
	// TapBodies lets a tap that asks for them see the payloads, results and error
	// messages of this host's routes. Tokens are masked even then.
	TapBodies bool
	// ForgetReservations keeps reservations out of JetStream. They then last only
	// as long as some host or caller of the topic remembers them.
	ForgetReservations bool
	// JetStreamPrefix starts the subjects of the JetStream API that stores
	// reservations, as in "$JS.hub.API" for a domain. The default is "$JS.API".
	JetStreamPrefix string
	// Lineage is the same for the hosts that replace one another in one process, as in
	// a reload, so that plugins can carry their work on. The default is the host's ID.
	Lineage string
	// Listen opens plugins' sockets. The default is net.Listen.
	Listen func(network, address string) (net.Listener, error)
}

// Limits bound the calls of one route. A zero field takes its default.
type Limits struct {
	Concurrency int  `json:"concurrency" default:"1024" doc:"Calls that run at once."`
	Queue       int  `json:"queue" default:"8192" doc:"Calls that wait for their turn; -1 for none."`
	Bytes       Size `json:"bytes" default:"64MiB" doc:"Bytes of running and waiting calls."`
}

func (l Limits) or(defaults Limits) Limits {
	const plenty = 1 << 29 // their sum must not overflow
	return Limits{
		min(cmp.Or(l.Concurrency, defaults.Concurrency), plenty), min(cmp.Or(l.Queue, defaults.Queue), plenty), cmp.Or(l.Bytes, defaults.Bytes),
	}
}

func (l Limits) check() error {
	if l.Concurrency < 0 || l.Bytes < 0 {
		return errors.New("limits on concurrency and bytes cannot be negative")
	}
	return nil
}

var semver = regexp.MustCompile(`^(0|[1-9]\d*)(\.(0|[1-9]\d*)){2}(-[\w.-]+)?(\+[\w.-]+)?$`)

func (c Config) withDefaults() (Config, error) {
	c.Name = cmp.Or(c.Name, wire.ToName(filepath.Base(os.Args[0])))
	c.Version = strings.TrimPrefix(cmp.Or(c.Version, "0.0.0"), "v")
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.Timeout = min(cmp.Or(c.Timeout, 10*time.Second), clock.Forever)
	c.Limits = c.Limits.or(Limits{Concurrency: 1024, Queue: 8192, Bytes: 64 << 20})
	c.MaxPayload = cmp.Or(c.MaxPayload, 1<<20)
	c.Heartbeat = cmp.Or(c.Heartbeat, 3*time.Second)
	if c.Listen == nil {
		c.Listen = net.Listen
	}
	switch {
	case !wire.IsName(c.Name):
		return c, fmt.Errorf("the name %q must be at most 128 letters, digits, - and _", c.Name)
	case !semver.MatchString(c.Version):
		return c, fmt.Errorf("the version %q is not of the form 1.2.3", c.Version)
	case c.Timeout < 0 || c.Heartbeat < 0 || c.MaxPayload < 0:
		return c, errors.New("the timeout, the heartbeat and the payload limit cannot be negative")
	case c.Conn != nil && c.Conn.Opts.NoEcho:
		return c, errors.New("a connection with NoEcho would hide the host's events from its own listeners")
	}
	return c, errors.Join(c.Limits.check(), checkWeight(c.Weight))
}

func checkWeight(weight *int) error {
	if weight != nil && (*weight < 0 || *weight > table.MaxWeight) {
		return fmt.Errorf("the weight must be from 0 to %d", table.MaxWeight)
	}
	return nil
}

// sweep is how often deadlines are checked, and so how late a default one can be.
func (c Config) sweep() time.Duration {
	return min(max(c.Timeout/20, time.Millisecond), 50*time.Millisecond)
}
