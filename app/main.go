package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/patchbay-go/patchbay/core"
)

// Main runs the command that the program's arguments name, and exits: with 0,
// with 1 after a failure, or with 2 after a wrong use.
func Main(opts ...Option) {
	ctx, stop := context.WithCancel(context.Background())
	forced, force := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 3)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		for _, step := range []func(){stop, force, func() { os.Exit(1) }} {
			<-signals
			step()
		}
	}()
	c := &cli{
		options: collect(opts), stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr,
		forced: forced, hangups: notifyHangups, setDefaultLogger: slog.SetDefault, maxBacklog: maxBacklog,
	}
	os.Exit(c.execute(ctx, filepath.Base(os.Args[0]), os.Args[1:]))
}

func notifyHangups() (<-chan os.Signal, func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	return signals, func() { signal.Stop(signals) }
}

// cli is one run of the command line, with all that it takes from the process.
type cli struct {
	*options
	flags          flags
	stdin          io.Reader
	stdout, stderr io.Writer
	// forced ends when the user will not wait for a drain.
	forced           context.Context
	hangups          func() (signals <-chan os.Signal, ignore func())
	setDefaultLogger func(*slog.Logger)
	maxBacklog       core.Size
}

// usageError is a wrong command line.
type usageError struct{ error }

// exitError is an exit code with nothing to say.
type exitError int

func (e exitError) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

func (c *cli) execute(ctx context.Context, name string, args []string) int {
	cmd, err := c.root(name)
	if err == nil {
		cmd.SetArgs(append([]string{}, args...)) // for nil, cobra reads os.Args
		cmd, err = cmd.ExecuteContextC(ctx)
	}
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitError](err); ok {
		return int(code)
	}
	c.complain(name, err)
	if _, ok := errors.AsType[usageError](err); ok {
		if !c.flags.json {
			fmt.Fprintf(c.stderr, "See %s --help.\n", cmd.CommandPath())
		}
		return 2
	}
	return 1
}

func (c *cli) complain(name string, err error) {
	failure := core.AsError(err)
	if c.flags.json {
		shown := *failure
		shown.Message = err.Error()
		if _, fromCall := errors.AsType[*core.Error](err); !fromCall {
			shown = core.Error{Name: "CommandFailed", Code: failure.Code, Message: err.Error()}
		}
		_ = writeJSON(c.stderr, map[string]any{"error": &shown}, "") // nowhere is left to say so
		return
	}
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintf(c.stderr, "%s: %s\n", name, printable(strings.TrimRight(line, "\n")))
	}
	if len(failure.Details) > 0 {
		fmt.Fprintf(c.stderr, "details: %s\n", printable(string(failure.Details)))
	}
}

func (c *cli) root(name string) (*cobra.Command, error) {
	root := group(name, "A Patchbay service and its tools")
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetIn(c.stdin)
	root.SetOut(c.stdout)
	root.SetErr(c.stderr)
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	shared := root.PersistentFlags()
	shared.StringVarP(&c.flags.config, "config", "c", os.Getenv("PATCHBAY_CONFIG"), "YAML or JSON config `file` (PATCHBAY_CONFIG)")
	shared.StringVarP(&c.flags.server, "server", "s", "", "NATS server `urls`, separated by commas (NATS_URL)")
	shared.StringVar(&c.flags.context, "context", "", "`name` of a nats CLI context (NATS_CONTEXT)")
	shared.BoolVar(&c.flags.json, "json", false, "print JSON, for scripts")
	root.AddCommand(
		c.runCommand(), c.validateCommand(), c.pluginsCommand(), c.versionCommand(name),
		c.actCommand(), c.publishCommand(), c.listenCommand(), c.routesCommand(),
	)
	errs := []error{root.MarkPersistentFlagFilename("config", "yaml", "yml", "json")}
	for _, plugin := range c.plugins {
		for _, command := range plugin.Commands {
			errs = append(errs, c.mount(root, plugin.ID, command))
		}
	}
	// Cobra's own would print its help for an unknown shell, and succeed.
	root.InitDefaultCompletionCmd()
	completion, _, err := root.Find([]string{"completion"})
	if err == nil && !completion.Runnable() {
		completion.Args, completion.RunE = root.Args, root.RunE
	}
	return root, errors.Join(append(errs, err)...)
}

// loadRehearsed reads a configuration that the plugins accept too.
func (c *cli) loadRehearsed() (*program, error) {
	p, err := c.load(c.flags)
	if err != nil {
		return nil, err
	}
	return p, p.rehearse()
}
