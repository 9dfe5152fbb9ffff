// Package cli is the command line of a program. It knows the program only as an App.
package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/tap"
)

// Main runs the command that the process's arguments name, with its signals, and exits.
func Main(app App) {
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
	process := Process{
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		Forced: forced, Hangups: notifyHangups, SetDefaultLogger: slog.SetDefault,
	}
	os.Exit(Run(ctx, app, process, filepath.Base(os.Args[0]), os.Args[1:]))
}

func notifyHangups() (<-chan os.Signal, func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	return signals, func() { signal.Stop(signals) }
}

// cli is one run of the command line.
type cli struct {
	Process
	app   App
	flags Flags
}

// UsageError is a wrong command line.
type UsageError struct{ Err error }

func (e UsageError) Error() string { return e.Err.Error() }

// ExitError is an exit code with nothing to say.
type ExitError int

func (e ExitError) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

// Run runs one command, and returns its exit code: 0, 1 after a failure, or 2 after a wrong use.
func Run(ctx context.Context, app App, process Process, name string, args []string) int {
	c := &cli{Process: process, app: app}
	cmd, err := c.root(name)
	if err == nil {
		cmd.SetArgs(append([]string{}, args...)) // for nil, cobra reads os.Args
		cmd, err = cmd.ExecuteContextC(ctx)
	}
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[ExitError](err); ok {
		return int(code)
	}
	c.complain(name, err)
	if _, ok := errors.AsType[UsageError](err); ok {
		if !c.flags.JSON {
			fmt.Fprintf(c.Stderr, "See %s --help.\n", cmd.CommandPath())
		}
		return 2
	}
	return 1
}

func (c *cli) complain(name string, err error) {
	failure := core.AsError(err)
	if c.flags.JSON {
		shown := *failure
		shown.Message = err.Error()
		if _, fromCall := errors.AsType[*core.Error](err); !fromCall {
			shown = core.Error{Name: "CommandFailed", Code: failure.Code, Message: err.Error()}
		}
		_ = writeJSON(c.Stderr, map[string]any{"error": &shown}, "") // nowhere is left to say so
		return
	}
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintf(c.Stderr, "%s: %s\n", name, printable(strings.TrimRight(line, "\n")))
	}
	if len(failure.Details) > 0 {
		fmt.Fprintf(c.Stderr, "details: %s\n", printable(string(failure.Details)))
	}
	for i, hop := range failure.Hops {
		label := "through"
		if i == 0 {
			label = "from"
		}
		fmt.Fprintln(c.Stderr, printable(fmt.Sprintf("  %s %s (service %s, instance %s)", label, hop.Pattern, hop.Service, hop.Instance)))
	}
}

func (c *cli) root(name string) (*cobra.Command, error) {
	root := group(name, "A Patchbay service and its tools")
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetIn(c.Stdin)
	root.SetOut(c.Stdout)
	root.SetErr(c.Stderr)
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return UsageError{err} })
	shared := root.PersistentFlags()
	shared.StringVarP(&c.flags.Config, "config", "c", os.Getenv("PATCHBAY_CONFIG"), "YAML or JSON config `file` (PATCHBAY_CONFIG)")
	shared.StringVarP(&c.flags.Server, "server", "s", "", "NATS server `urls`, separated by commas (NATS_URL)")
	shared.StringVar(&c.flags.Context, "context", "", "`name` of a nats CLI context (NATS_CONTEXT)")
	shared.BoolVar(&c.flags.JSON, "json", false, "print JSON, for scripts")
	root.AddCommand(
		c.runCommand(), c.validateCommand(), c.checkCommand(), c.pluginsCommand(), c.versionCommand(name),
		c.actCommand(), c.publishCommand(), c.listenCommand(), c.routesCommand(),
	)
	errs := []error{root.MarkPersistentFlagFilename("config", "yaml", "yml", "json"), c.mount(root, "", tap.Command)}
	for _, plugin := range c.app.Plugins {
		for _, command := range plugin.Commands {
			errs = append(errs, c.mount(root, plugin.ID, command))
		}
	}
	for _, command := range c.app.Commands {
		errs = append(errs, c.mount(root, "", command))
	}
	// Cobra's own would print its help for an unknown shell, and succeed.
	root.InitDefaultCompletionCmd()
	completion, _, err := root.Find([]string{"completion"})
	if err == nil && !completion.Runnable() {
		completion.Args, completion.RunE = root.Args, root.RunE
	}
	return root, errors.Join(append(errs, err)...)
}

func (c *cli) runCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "run", Short: "Serve until SIGINT or SIGTERM; SIGHUP reloads the config file", Args: countArgs("")}
	watch := cmd.Flags().Bool("watch", false, "also reload when the config file changes")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return c.app.Serve(cmd.Context(), c.Process, c.flags, *watch)
	}
	return cmd
}
