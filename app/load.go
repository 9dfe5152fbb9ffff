package app

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/patchbay-go/patchbay/app/internal/cli"
	"github.com/patchbay-go/patchbay/app/internal/lifecycle"
	"github.com/patchbay-go/patchbay/app/internal/settings"
	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
)

// contextPlugin serves --context, whether or not it is enabled.
const contextPlugin = "context"

// document is a whole config file.
type document struct {
	Config
	Plugins settings.Sections `json:"plugins" doc:"A key for each plugin to enable or to configure, or with the value off to disable it."`
}

func (o *options) document() *document {
	doc := &document{o.settings, settings.Sections{Noun: "plugin", Targets: map[string]any{}}}
	doc.Name = cmp.Or(o.name, doc.Name)
	for _, p := range o.plugins {
		doc.Plugins.Targets[p.ID] = p.NewConfig()
	}
	return doc
}

// program is the options with one reading of the configuration.
type program struct {
	*options
	Config
	path        string
	contents    []byte
	source      *settings.File
	natsContext string
	serverFlag  bool
	unnamed     bool           // Name is only the default
	lineage     string         // of the host that this one replaces in a reload
	configs     map[string]any // of every listed plugin
	enabled     []listed       // in the order of building
}

// load reads the configuration. Its problems are left in source, so that more can join them.
func (o *options) load(f cli.Flags) (p *program, err error) {
	p = &program{options: o, path: cmp.Or(f.Config, o.file), source: &settings.File{}}
	doc := o.document()
	if len(doc.Plugins.Targets) < len(o.plugins) {
		return nil, o.listedTwice()
	}
	if p.path != "" {
		if p.contents, err = settings.Contents(p.path); err != nil {
			return nil, err
		}
		if p.source, err = settings.Parse(p.path, p.contents); err != nil {
			return nil, err
		}
		decode := func() error { p.source.Decode(doc); return nil }
		if err := lifecycle.Recover(slog.Default(), "reading a setting of "+p.path, decode); err != nil {
			return nil, err
		}
	}
	p.natsContext, p.serverFlag = doc.override(f), f.Server != ""
	p.Config, p.configs = doc.Config, doc.Plugins.Targets
	p.check(p.source)
	if host, err := core.New(core.Config{}); err == nil && p.Name == "" {
		p.Name, p.unnamed = host.Name(), true
	}
	for _, plugin := range o.plugins {
		if p.enables(plugin) {
			p.enable(plugin, nil)
		}
	}
	return p, nil
}

func (o *options) listedTwice() error {
	for i, p := range o.plugins {
		if find(o.plugins[:i], p.ID) != nil {
			return fmt.Errorf("plugin %q is listed twice", p.ID)
		}
	}
	return nil
}

func find(plugins []listed, id string) *listed {
	if i := slices.IndexFunc(plugins, func(p listed) bool { return p.ID == id }); i >= 0 {
		return &plugins[i]
	}
	return nil
}

func ids(plugins []listed) []string {
	list := []string{}
	for _, p := range plugins {
		list = append(list, p.ID)
	}
	return list
}

func keyOf(id string) string { return "plugins." + id }

func (p *program) enables(plugin listed) bool {
	key := keyOf(plugin.ID)
	return (plugin.byDefault || p.source.Has(key)) && !p.source.Off(key)
}

// validator is a plugin's settings or value that can check itself.
type validator interface{ Validate() error }

// enable adds a plugin after those that it requires. Waiting are the plugins that require it.
func (p *program) enable(plugin listed, waiting []string) {
	if find(p.enabled, plugin.ID) != nil {
		return
	}
	key := keyOf(plugin.ID)
	if config, ok := p.configs[plugin.ID].(validator); ok && !p.source.Faulty(key) {
		p.source.Report(key, p.blame(plugin.ID, lifecycle.Recover(slog.Default(), "its Validate method", config.Validate)))
	}
	waiting = append(waiting, plugin.ID)
	for _, id := range plugin.Requires {
		var problem string
		switch needed := find(p.plugins, id); {
		case needed == nil:
			problem = "which this program does not list"
		case !p.enables(*needed):
			problem = "which is not enabled"
		case slices.Contains(waiting, id):
			problem = "which needs it in turn"
		default:
			p.enable(*needed, waiting)
			continue
		}
		p.source.Report(key, fmt.Errorf("plugin %q needs plugin %q, %s", plugin.ID, id, problem))
	}
	p.enabled = append(p.enabled, plugin)
}

// blame adds to a plugin's error the plugins that cannot work without it.
func (p *program) blame(id string, err error) error {
	var needing []string
	for _, other := range p.plugins {
		if p.enables(other) && slices.Contains(other.Requires, id) {
			needing = append(needing, fmt.Sprintf("%q", other.ID))
		}
	}
	if err == nil || needing == nil {
		return err
	}
	return fmt.Errorf("%w (plugin %s needs plugin %q)", err, strings.Join(needing, ", "), id)
}

// open connects the service or, with client set, a command.
func (p *program) open(ctx context.Context, name string, client bool, logger *slog.Logger) (*connect.Connection, error) {
	var sources []connect.Source
	for _, plugin := range p.plugins {
		source, ok := p.configs[plugin.ID].(connect.Source)
		if ok && (p.enables(plugin) || plugin.ID == contextPlugin && p.natsContext != "") {
			sources = append(sources, source)
		}
	}
	if p.natsContext != "" && p.NATS.URL != "" && p.NATS.URL == os.Getenv("NATS_URL") && !p.serverFlag {
		logger.Warn("NATS_URL replaces the URL of NATS_CONTEXT, as in the nats CLI", "context", p.natsContext)
	}
	return connect.Open(ctx, connect.Request{Config: p.NATS, Context: p.natsContext, Name: name, Client: client, Wait: !client, Logger: logger}, sources...)
}
