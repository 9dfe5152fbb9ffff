package core

import (
	"context"
	"flag"
	"io"
)

// Command is a plugin's part of the command line.
type Command struct {
	// Name is one word. "act --stream" instead adds the flag --stream to the
	// built-in command act, and runs in its place when that is given.
	Name string
	// Args shows the positional arguments, as in "STREAM [SEQUENCE...]". Their
	// number is checked against it.
	Args    string
	Summary string
	// Setup declares the flags and returns what runs. It is nil for a command that only groups others.
	Setup func(*flag.FlagSet) func(context.Context, Console) error
	Sub   []Command
}

// Console is what a running Command can use.
type Console interface {
	Args() []string
	// JSON reports whether --json was given.
	JSON() bool
	// Remote reports whether --server or --context was given.
	Remote() bool
	In() io.Reader
	Out() io.Writer
	// Err takes progress and warnings.
	Err() io.Writer
	// Print writes value as one line of JSON under --json, else the rows as a table.
	Print(value any, header []string, rows [][]string) error
	// Config returns a pointer to the settings of the command's plugin, enabled or not.
	Config() any
	// Client returns a connected host with a name of its own, no routes, and only
	// the InClients plugins. Each prepare runs before it starts. It stops when the command ends.
	Client(ctx context.Context, prepare ...func(*Host) error) (*Host, error)
	// Program returns this program's host, with its plugins and routes, neither
	// connected nor started.
	Program(ctx context.Context) (*Host, error)
}
