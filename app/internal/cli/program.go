package cli

import (
	"context"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

// App is what a program's code says, before any configuration is read.
type App struct {
	Plugins  []core.PluginInfo
	Commands []core.Command
	Version  string
	// Schema returns the JSON Schema of the config file.
	Schema func() any
	// Load reads the configuration. It leaves the problems within it to Program.Err.
	Load func(Flags) (Program, error)
	// Serve is the command run. With watch, it also reloads when the file changes.
	Serve func(ctx context.Context, process Process, flags Flags, watch bool) error
}

// Program is an App with one reading of its configuration.
type Program interface {
	// Err returns the configuration's problems.
	Err() error
	Enabled(plugin string) bool
	// PluginConfig returns a pointer to a plugin's settings, or nil for an unknown ID.
	PluginConfig(plugin string) any
	// Settings returns the settings in effect as maps and lists, with secrets masked.
	Settings() any
	// QuietLogger logs only what needs attention, unless debugging is on.
	QuietLogger(io.Writer) *slog.Logger
	// Validate checks all that it can without connecting.
	Validate(*slog.Logger) (Summary, error)
	// Unconnected builds the program's plugins, components and routes, and starts none.
	Unconnected(*slog.Logger) (*core.Host, error)
	// Client returns a started host with a name of its own and no routes.
	Client(context.Context, ClientOptions) (*core.Host, error)
}

// Summary describes a valid program.
type Summary struct {
	Valid   bool     `json:"valid"`
	Name    string   `json:"name"`
	Routes  int      `json:"routes"`
	Plugins []string `json:"plugins"`
	File    string   `json:"-"`
}

// ClientOptions shape the host of a client command.
type ClientOptions struct {
	Logger *slog.Logger
	// Timeout and TopicOnly, if set, replace the settings.
	Timeout   time.Duration
	TopicOnly bool
	// Prepare runs before the host starts.
	Prepare []func(*core.Host) error
	// Defer takes each step that must run, in reverse order, when the command ends.
	Defer func(undo func(context.Context) error)
}

// Flags are the flags of every command.
type Flags struct {
	Config, Server, Context string
	JSON                    bool
}

// Remote reports whether the flags name a server.
func (f Flags) Remote() bool { return f.Server != "" || f.Context != "" }

// Process is all that the command line takes from the process that it runs in.
type Process struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Forced ends when the user will not wait for a drain.
	Forced           context.Context
	Hangups          func() (signals <-chan os.Signal, ignore func())
	SetDefaultLogger func(*slog.Logger)
	// MaxBacklog is how much output listen holds for a slow reader. The default is 128 MiB.
	MaxBacklog core.Size
}
