package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/patchbay-go/patchbay/app/internal/settings"
)

func (c *cli) validateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "validate", Short: "Check the configuration, the plugins and the routes, without connecting", Args: countArgs("")}
	show := cmd.Flags().Bool("print", false, "print the settings in effect, with secrets masked")
	cmd.RunE = func(*cobra.Command, []string) error {
		p, err := c.app.Load(c.flags)
		if err != nil {
			return err
		}
		s, err := p.Validate(p.QuietLogger(c.Stderr))
		switch {
		case err != nil:
			return err
		case *show:
			return c.printSettings(p.Settings())
		}
		return c.Print(s, nil, [][]string{
			{"valid", cmp.Or(s.File, "no config file")}, {"name", s.Name},
			{"routes", strconv.Itoa(s.Routes)}, {"plugins", cmp.Or(strings.Join(s.Plugins, ", "), "none")},
		})
	}
	return cmd
}

func (c *cli) printSettings(values any) error {
	if c.flags.JSON {
		return c.printJSON(values)
	}
	encoder := yaml.NewEncoder(c.Stdout)
	encoder.SetIndent(2)
	return encoder.Encode(values)
}

type pluginRow struct {
	ID       string             `json:"id"`
	Summary  string             `json:"summary"`
	Enabled  bool               `json:"enabled"`
	Requires []string           `json:"requires,omitempty"`
	Settings []settings.Setting `json:"settings"`
}

func (c *cli) pluginsCommand() *cobra.Command {
	var ids []string
	for _, plugin := range c.app.Plugins {
		ids = append(ids, plugin.ID)
	}
	cmd := &cobra.Command{
		Use: "plugins [ID...]", Short: "List this program's plugins, with their settings and defaults",
		ValidArgs: ids, Args: cobra.ArbitraryArgs,
	}
	schema := cmd.Flags().Bool("schema", false, "print a JSON Schema of the config file, for editors")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if *schema {
			return c.printJSON(c.app.Schema())
		}
		// A file with problems is when the list is needed most.
		p, err := c.app.Load(c.flags)
		if err != nil {
			return err
		}
		if len(args) == 0 {
			args = ids
		}
		rows := []pluginRow{}
		for _, id := range args {
			i := slices.Index(ids, id)
			if i < 0 {
				return UsageError{settings.Unknown("plugin", id, ids)}
			}
			plugin := c.app.Plugins[i]
			rows = append(rows, pluginRow{id, plugin.Summary, p.Enabled(id), plugin.Requires, settings.Describe(plugin.NewConfig())})
		}
		return c.printPlugins(rows)
	}
	return cmd
}

func (c *cli) printPlugins(plugins []pluginRow) error {
	if c.flags.JSON {
		return c.printJSON(plugins)
	}
	for _, plugin := range plugins {
		state := "not enabled"
		if plugin.Enabled {
			state = "enabled"
		}
		if plugin.Requires != nil {
			state += "; needs " + strings.Join(plugin.Requires, ", ")
		}
		fmt.Fprintf(c.Stdout, "%s (%s): %s\n", plugin.ID, state, plugin.Summary)
		var rows [][]string
		for _, s := range plugin.Settings {
			if s.Restart {
				s.Doc = strings.TrimSpace(s.Doc + " Needs a restart.")
			}
			rows = append(rows, []string{"  " + s.Key, s.Type, s.Default, s.Doc})
		}
		if rows != nil {
			if err := c.Print(nil, []string{"  KEY", "TYPE", "DEFAULT", "MEANING"}, rows); err != nil {
				return err
			}
		}
		fmt.Fprintln(c.Stdout)
	}
	return nil
}

func (c *cli) versionCommand(name string) *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the versions of this program, Patchbay and Go", Args: countArgs(""),
		RunE: func(*cobra.Command, []string) error {
			own, toolkit := buildVersions()
			own = cmp.Or(c.app.Version, own)
			platform := runtime.GOOS + "/" + runtime.GOARCH
			return c.Print(
				map[string]string{"program": name, "version": own, "patchbay": toolkit, "go": runtime.Version(), "platform": platform},
				nil, [][]string{{fmt.Sprintf("%s %s (Patchbay %s, %s, %s)", name, own, toolkit, runtime.Version(), platform)}})
		},
	}
}

func buildVersions() (own, toolkit string) {
	if info, ok := debug.ReadBuildInfo(); ok {
		own = info.Main.Version
		for _, module := range append(info.Deps, &info.Main) {
			if module.Path == "github.com/patchbay-go/patchbay" {
				toolkit = module.Version
			}
		}
	}
	return cmp.Or(own, "(devel)"), cmp.Or(toolkit, "(devel)")
}
