package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/patchbay-go/patchbay/core"
)

// Annotations of flags.
const (
	// ownedBy lists the variants that take a flag which the command itself does not.
	ownedBy = "variants"
	// selects marks the flag that chooses a variant.
	selects = "selects"
)

// addVariant lets a plugin's command run in place of cmd when --selector is given.
func (c *cli) addVariant(cmd *cobra.Command, plugin, selector string, command core.Command) {
	own := flag.NewFlagSet(command.Name, flag.ContinueOnError)
	run := command.Setup(own)
	if own.Lookup(selector) == nil {
		own.Bool(selector, false, command.Summary)
	}
	own.VisitAll(func(f *flag.Flag) {
		isNew := cmd.Flags().Lookup(f.Name) == nil
		added := addFlag(cmd, own, f)
		switch {
		case f.Name == selector:
			added.Annotations = map[string][]string{selects: nil}
		case isNew:
			added.Annotations = map[string][]string{ownedBy: {"--" + selector}}
		case added.Annotations[ownedBy] != nil:
			added.Annotations[ownedBy] = append(added.Annotations[ownedBy], "--"+selector)
		}
	})
	variant := c.handle(plugin, withCall(cmd, func(ctx context.Context, con *console) error { return run(ctx, con) }))
	otherwise := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		chosen, err := chosenVariant(cmd)
		if err != nil {
			return UsageError{err}
		}
		if chosen == "--"+selector {
			return variant(cmd, args)
		}
		return otherwise(cmd, args)
	}
}

// chosenVariant returns the flag that chooses a variant, or "", if the other flags fit it.
func chosenVariant(cmd *cobra.Command) (chosen string, err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if _, ok := f.Annotations[selects]; ok && f.Value.String() != "false" {
			if chosen != "" {
				err = fmt.Errorf("%s and --%s cannot be combined", chosen, f.Name)
			}
			chosen = "--" + f.Name
		}
	})
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if owners := f.Annotations[ownedBy]; owners != nil && !slices.Contains(owners, chosen) {
			err = fmt.Errorf("--%s needs %s", f.Name, strings.Join(owners, " or "))
		}
	})
	return chosen, err
}

// addFlag shows a flag of package flag to cobra. One that cmd already has sets both.
func addFlag(cmd *cobra.Command, set *flag.FlagSet, f *flag.Flag) *pflag.Flag {
	// Going through the set lets the plugin see which flags were given.
	assign := func(text string) error { return set.Set(f.Name, text) }
	added := cmd.Flags().Lookup(f.Name)
	if added == nil {
		added = pflag.PFlagFromGoFlag(f)
		added.Value, added.Shorthand = redirected{added.Value, assign}, ""
		if added.DefValue == "0s" || added.DefValue == "false" {
			added.DefValue = "0" // help leaves out only this zero for a type that it does not know
		}
		cmd.Flags().AddFlag(added)
		return added
	}
	first := added.Value
	added.Value = redirected{first, func(text string) error { return errors.Join(first.Set(text), assign(text)) }}
	return added
}

type redirected struct {
	pflag.Value
	assign func(string) error
}

func (r redirected) Set(text string) error { return r.assign(text) }
