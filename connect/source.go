package connect

import (
	"context"
	"log/slog"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
)

// Source can provide a program's connection before any host exists. A plugin
// takes part by implementing it on its settings.
type Source interface {
	// Supply returns what the source offers, or nil. Every source is asked, so
	// it leaves whatever needs undoing to Supply.Start.
	Supply(ctx context.Context, req Request) (*Supply, error)
}

// Request is what a program knows about the connection that it wants.
type Request struct {
	// Config holds flags, environment and config file, already merged.
	Config Config
	// Context is the value of --context.
	Context string
	// Name is the service's name. The server shows it as the connection's.
	Name string
	// Client marks a client command, for which no server is ever started.
	Client bool
	// Wait keeps trying, until the context ends, while no server can be reached.
	// A server's refusal, as of wrong credentials, still fails at once.
	Wait bool
	// Logger defaults to slog.Default(). Open fills it in for sources.
	Logger *slog.Logger
}

// Rank orders supplies, so that the order of sources does not matter.
type Rank int

// The ranks, best first. A URL in the request comes after Given, and before the others.
const (
	// Given is what the user named for this run, such as a context.
	Given Rank = iota
	// Own is the program's own server.
	Own
	// Ambient is what happens to be on the machine, such as the nats CLI's selected context.
	Ambient
)

// Supply is a source's offer. Any function may be nil.
type Supply struct {
	Rank Rank
	// Config is dialled in place of the request's.
	Config  Config
	Options []nats.Option
	// Description names the origin in logs and errors, as in `context "prod"`.
	Description string
	// Err says why the offer cannot be used. It fails Open only if the offer is the best.
	Err error
	// Start runs if the offer is taken, before dialling.
	Start func(context.Context) error
	// Decorate runs for each host on the connection.
	Decorate func(*core.Host) error
	// Close undoes Start, after the connection has closed or failed.
	Close func(context.Context) error
}

// System opens a new connection to the system account, which the caller
// closes. It decorates hosts whose source can provide one.
type System func(ctx context.Context) (*nats.Conn, error)
