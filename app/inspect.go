package app

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/patchbay-go/patchbay/app/internal/lifecycle"
	"github.com/patchbay-go/patchbay/app/internal/settings"
)

func (c *cli) validateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "validate", Short: "Check the configuration, the plugins and the routes, without connecting", Args: countArgs("")}
	show := cmd.Flags().Bool("print", false, "print the settings in effect, with secrets masked")
	cmd.RunE = func(*cobra.Command, []string) error {
		g, err := c.validate()
		switch {
		case err != nil:
			return err
		case *show:
			return c.printSettings(g.program)
		}
		routes, plugins := len(g.host.Routes()), ids(g.enabled)
		return c.Print(map[string]any{"valid": true, "name": g.Name, "routes": routes, "plugins": plugins}, nil, [][]string{
			{"valid", cmp.Or(g.path, "no config file")}, {"name", g.Name},
			{"routes", strconv.Itoa(routes)}, {"plugins", cmp.Or(strings.Join(plugins, ", "), "none")},
		})
	}
	return cmd
}

func (c *cli) validate() (*generation, error) {
	p, err := c.loadRehearsed()
	if err != nil {
		return nil, err
	}
	g, err := c.unconnected(p)
	if err != nil {
		return nil, err
	}
	for _, plugin := range p.enabled {
		if value, ok := g.values[plugin.ID].(validator); ok {
			p.source.Report(keyOf(plugin.ID), lifecycle.Recover(g.host.Logger(), "its Validate method", value.Validate))
		}
	}
	return g, errors.Join(p.source.Err(), g.host.Driver().Check())
}

func (c *cli) printSettings(p *program) error {
	doc := document{p.Config, settings.Sections{Targets: map[string]any{}}}
	for _, plugin := range p.plugins {
		if p.enables(plugin) {
			doc.Plugins.Targets[plugin.ID] = p.configs[plugin.ID]
		} else if plugin.byDefault {
			doc.Plugins.Targets[plugin.ID] = "off"
		}
	}
	if c.flags.json {
		return c.printJSON(settings.Plain(&doc))
	}
	encoder := yaml.NewEncoder(c.stdout)
	encoder.SetIndent(2)
	return encoder.Encode(settings.Plain(&doc))
}

type pluginRow struct {
	ID       string             `json:"id"`
	Summary  string             `json:"summary"`
	Enabled  bool               `json:"enabled"`
	Requires []string           `json:"requires,omitempty"`
	Settings []settings.Setting `json:"settings"`
}

func (c *cli) pluginsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "plugins [ID...]", Short: "List this program's plugins, with their settings and defaults",
		ValidArgs: ids(c.plugins), Args: cobra.ArbitraryArgs,
	}
	schema := cmd.Flags().Bool("schema", false, "print a JSON Schema of the config file, for editors")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if *schema {
			return c.printJSON(settings.Schema(c.document()))
		}
		// A file with problems is when the list is needed most.
		p, err := c.load(c.flags)
		if err != nil {
			return err
		}
		if len(args) == 0 {
			args = ids(c.plugins)
		}
		rows := []pluginRow{}
		for _, id := range args {
			plugin := find(c.plugins, id)
			if plugin == nil {
				return usageError{settings.Unknown("plugin", id, ids(c.plugins))}
			}
			rows = append(rows, pluginRow{id, plugin.Summary, p.enables(*plugin), plugin.Requires, settings.Describe(plugin.NewConfig())})
		}
		return c.printPlugins(rows)
	}
	return cmd
}

func (c *cli) printPlugins(plugins []pluginRow) error {
	if c.flags.json {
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
		fmt.Fprintf(c.stdout, "%s (%s): %s\n", plugin.ID, state, plugin.Summary)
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
		fmt.Fprintln(c.stdout)
	}
	return nil
}

func (c *cli) versionCommand(name string) *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the versions of this program, Patchbay and Go", Args: countArgs(""),
		RunE: func(*cobra.Command, []string) error {
			own, toolkit := buildVersions()
			own = cmp.Or(c.settings.Version, own)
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
