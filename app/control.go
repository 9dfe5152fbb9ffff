package app

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/patchbay-go/patchbay/app/internal/settings"
)

// controller implements control.Program for one generation.
type controller struct {
	service *service
	program *program
}

type reloadResult struct {
	changed []string
	err     error
}

func (c controller) Settings() any { return c.program.inEffect() }

func (c controller) Reload(ctx context.Context) ([]string, error) {
	result := make(chan reloadResult, 1)
	select {
	case c.service.requests <- result:
	case <-c.service.draining:
		return nil, errors.New("the program is stopping")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case r := <-result:
		return r.changed, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c controller) Reloads() (done, refused int64) {
	return c.service.reloaded.Load(), c.service.refused.Load()
}

func (c controller) LogLevel() *slog.LevelVar {
	if c.program.logger != nil || c.program.providedLogger {
		return nil
	}
	return &c.service.level
}

// inEffect returns the settings as a config file would have them, with secrets masked.
func (p *program) inEffect() any {
	doc := document{p.Config, settings.Sections{Targets: map[string]any{}}}
	for _, plugin := range p.plugins {
		if p.enables(plugin) {
			doc.Plugins.Targets[plugin.ID] = p.configs[plugin.ID]
		} else if plugin.byDefault {
			doc.Plugins.Targets[plugin.ID] = "off"
		}
	}
	return settings.Plain(&doc)
}

// changes lists the keys in which next differs.
func (p *program) changes(next *program) []string {
	keys := settings.Changed("", p.Config, next.Config)
	for _, plugin := range p.plugins {
		if was := p.enables(plugin); was != next.enables(plugin) {
			keys = append(keys, keyOf(plugin.ID))
		} else if was {
			keys = append(keys, settings.Changed(keyOf(plugin.ID), p.configs[plugin.ID], next.configs[plugin.ID])...)
		}
	}
	slices.Sort(keys)
	return keys
}
