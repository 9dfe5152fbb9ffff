package core

import (
	"fmt"
	"reflect"
)

// Plugin is a feature that package app can enable by its ID.
//
// C is its settings: a struct whose zero value is the default. Fields take the
// tags json (the key), doc (one sentence), default (as the docs should show it)
// and reload:"restart" (a reload cannot change it). T is the value that it
// decorates the host with, and that fx can inject, or struct{} if it has none.
type Plugin[C, T any] struct {
	ID      string
	Summary string
	// Requires lists the IDs of plugins that must be built before this one.
	Requires []string
	// New builds the plugin on a host that has not started. It calls Decorate,
	// and leaves all that needs undoing, such as sockets and goroutines, to a Hook.
	New      func(*Host, C) (T, error)
	Commands []Command
	// InClients also builds the plugin, if it is enabled, on the hosts of client
	// commands such as act. It is for plugins that change what goes on the wire.
	InClients bool

	config *C
}

// Service returns a plugin that only adds routes, so that a config file can decide which
// process runs them. A service with settings is a Plugin whose T is struct{}.
func Service(id, summary string, routes ...func(*Host) error) Plugin[struct{}, struct{}] {
	return Plugin[struct{}, struct{}]{ID: id, Summary: summary, New: func(h *Host, none struct{}) (struct{}, error) {
		return none, h.AddAll(routes...)
	}}
}

// With returns the plugin with settings given in code. A config file's keys replace them.
func (p Plugin[C, T]) With(config C) Plugin[C, T] {
	p.config = &config
	return p
}

// AnyPlugin is a Plugin of any types.
type AnyPlugin interface {
	Describe() PluginInfo
}

// PluginInfo is a Plugin without its type parameters, for programs that assemble hosts.
type PluginInfo struct {
	ID, Summary string
	Requires    []string
	Commands    []Command
	InClients   bool
	// Type is T.
	Type reflect.Type
	// NewConfig returns a new *C, holding the settings given in code.
	NewConfig func() any
	// New takes such a *C and returns a T.
	New func(h *Host, config any) (any, error)
}

// Describe implements AnyPlugin.
func (p Plugin[C, T]) Describe() PluginInfo {
	return PluginInfo{
		ID: p.ID, Summary: p.Summary, Requires: p.Requires, Commands: p.Commands, InClients: p.InClients, Type: reflect.TypeFor[T](),
		NewConfig: func() any {
			config := new(C)
			if p.config != nil {
				*config = *p.config
			}
			return config
		},
		New: func(h *Host, config any) (any, error) {
			typed, ok := config.(*C)
			if !ok || p.New == nil {
				return nil, fmt.Errorf("plugin %q needs a New function and a %T", p.ID, typed)
			}
			return p.New(h, *typed)
		},
	}
}
