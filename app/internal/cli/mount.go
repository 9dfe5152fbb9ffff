package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/patchbay-go/patchbay/app/internal/settings"
	"github.com/patchbay-go/patchbay/core"
)

// group returns a command that only holds others.
func group(name, summary string) *cobra.Command {
	return &cobra.Command{Use: name, Short: summary, Args: countArgs(""), RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
}

// countArgs checks the number of arguments against a text such as "STREAM [SEQUENCE...]".
func countArgs(usage string) cobra.PositionalArgs {
	least, most, depth := 0, 0, 0
	for _, word := range strings.Fields(usage) {
		if depth += strings.Count(word, "["); depth == 0 && word != "..." {
			least++
		}
		depth -= strings.Count(word, "]")
		most++
	}
	if strings.Contains(usage, "...") {
		most = math.MaxInt
	}
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) >= least && len(args) <= most:
			return nil
		case most == 0 && cmd.HasSubCommands():
			var names []string
			for _, sub := range cmd.Commands() {
				if sub.IsAvailableCommand() {
					names = append(names, sub.Name())
				}
			}
			return UsageError{settings.Unknown("command", args[0], names)}
		}
		return UsageError{fmt.Errorf("wrong number of arguments; usage: %s", cmd.UseLine())}
	}
}

// command returns a command that runs on a console. Use is its name and then its arguments.
func (c *cli) command(use, summary, plugin string, act action) *cobra.Command {
	_, args, _ := strings.Cut(use, " ")
	return &cobra.Command{
		Use: use, Short: summary, Args: countArgs(args), RunE: c.handle(plugin, act),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
}

func owner(plugin string) string {
	if plugin == "" {
		return "app.Commands"
	}
	return fmt.Sprintf("plugin %q", plugin)
}

// mount adds a command under parent. Plugin is the ID of the plugin that has it, or "".
func (c *cli) mount(parent *cobra.Command, plugin string, command core.Command) error {
	name, selector, isVariant := strings.Cut(command.Name, " --")
	i := slices.IndexFunc(parent.Commands(), func(cmd *cobra.Command) bool { return cmd.Name() == name })
	switch {
	case isVariant && (i < 0 || command.Setup == nil):
		return fmt.Errorf("%s: %q needs a command %q and a Setup function", owner(plugin), command.Name, name)
	case isVariant:
		c.addVariant(parent.Commands()[i], plugin, selector, command)
		return nil
	case i >= 0:
		return fmt.Errorf("%s: there already is a command %q", owner(plugin), name)
	}
	cmd := group(name, command.Summary)
	if command.Setup != nil {
		own := flag.NewFlagSet(name, flag.ContinueOnError)
		run := command.Setup(own)
		cmd = c.command(strings.TrimSpace(name+" "+command.Args), command.Summary, plugin,
			func(ctx context.Context, con *console) error { return run(ctx, con) })
		own.VisitAll(func(f *flag.Flag) { addFlag(cmd, own, f) })
	}
	parent.AddCommand(cmd)
	var errs []error
	for _, sub := range command.Sub {
		errs = append(errs, c.mount(cmd, plugin, sub))
	}
	return errors.Join(errs...)
}
