package app

import (
	"log/slog"

	"github.com/nats-io/nats.go"
	"go.uber.org/fx"

	"github.com/patchbay-go/patchbay/core"
)

// Option shapes a program, in Main and Module.
type Option func(*options)

type options struct {
	plugins        []listed
	routes         []any
	commands       []core.Command
	fx             []fx.Option
	settings       Config
	name, file     string
	logger         *slog.Logger
	conn           *nats.Conn
	providedLogger bool
	providedConn   bool
}

// listed is a plugin that the program links.
type listed struct {
	core.PluginInfo
	byDefault bool
}

func collect(opts []Option) *options {
	o := &options{}
	Options(opts...)(o)
	return o
}

// Options makes one option of several.
func Options(opts ...Option) Option {
	return func(o *options) {
		for _, opt := range opts {
			opt(o)
		}
	}
}

// Plugins lists plugins that are enabled, unless a config file says off in place of their
// settings. They are built in the order of listing, each after those that it requires.
func Plugins(plugins ...core.AnyPlugin) Option { return list(plugins, true) }

// Available lists plugins as Plugins does, but only their key in a config file enables them.
// Their commands are always there.
func Available(plugins ...core.AnyPlugin) Option { return list(plugins, false) }

func list(plugins []core.AnyPlugin, byDefault bool) Option {
	return func(o *options) {
		for _, plugin := range plugins {
			o.plugins = append(o.plugins, listed{plugin.Describe(), byDefault})
		}
	}
}

// Routes adds functions that run once the plugins are built, before anything
// starts. Fx fills in their parameters, and they may return an error.
func Routes(functions ...any) Option {
	return func(o *options) { o.routes = append(o.routes, functions...) }
}

// Commands adds commands of the program's own to Main's command line.
func Commands(commands ...core.Command) Option {
	return func(o *options) { o.commands = append(o.commands, commands...) }
}

// Fx adds the program's own components. Main builds them again for each reload.
func Fx(opts ...fx.Option) Option {
	return func(o *options) { o.fx = append(o.fx, opts...) }
}

// Name names the service, unless a config file or the environment does.
func Name(name string) Option { return func(o *options) { o.name = name } }

// Settings gives settings in code. A config file's keys replace them.
// For a plugin's, use its With method.
func Settings(config Config) Option { return func(o *options) { o.settings = config } }

// ConfigFile names the YAML or JSON file to read. In Main, --config and PATCHBAY_CONFIG replace it.
func ConfigFile(path string) Option { return func(o *options) { o.file = path } }

// Logger gives the host a logger, in place of the log settings.
func Logger(logger *slog.Logger) Option { return func(o *options) { o.logger = logger } }

// ProvidedLogger gives the host the *slog.Logger that the fx application provides.
func ProvidedLogger() Option { return func(o *options) { o.providedLogger = true } }

// Conn lends the host a connection, in place of one from the nats settings. It is never closed.
func Conn(conn *nats.Conn) Option { return func(o *options) { o.conn = conn } }

// ProvidedConn lends the host the *nats.Conn that the fx application provides.
// The hooks of its constructor run before the host starts and after it has stopped.
func ProvidedConn() Option { return func(o *options) { o.providedConn = true } }
