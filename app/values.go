package app

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.uber.org/fx"
)

// provideValues lets fx inject each enabled plugin's value: by its type, and under the plugin's ID as its name.
func (p *program) provideValues() (opts []fx.Option) {
	for _, plugin := range p.enabled {
		value := func(a *assembly) (any, error) { return a.values[plugin.ID], nil }
		opts = append(opts, fx.Provide(fx.Annotated{Name: plugin.ID, Target: constructorOf(plugin.Type, value)}))
		switch sharing := p.enabledWith(plugin.Type); {
		case len(sharing) == 1:
			opts = append(opts, fx.Provide(constructorOf(plugin.Type, value)))
		case sharing[0] == plugin.ID:
			// Sharing a type is no fault until someone asks for it.
			opts = append(opts, fx.Provide(constructorOf(plugin.Type, func(*assembly) (any, error) {
				return nil, fmt.Errorf("plugins %s each have a value of type %s: ask fx for one by its ID, with the tag name:%q",
					quoted(sharing), plugin.Type, plugin.ID)
			})))
		}
	}
	return opts
}

// enabledWith returns the IDs of the enabled plugins whose value has a type.
func (p *program) enabledWith(t reflect.Type) []string {
	return ids(slices.DeleteFunc(slices.Clone(p.enabled), func(plugin listed) bool { return plugin.Type != t }))
}

func quoted(ids []string) string {
	list := make([]string, len(ids))
	for i, id := range ids {
		list[i] = strconv.Quote(id)
	}
	return strings.Join(list, " and ")
}

// constructorOf returns get as a func(*assembly) (T, error), where T is t.
func constructorOf(t reflect.Type, get func(*assembly) (any, error)) any {
	signature := reflect.FuncOf([]reflect.Type{reflect.TypeFor[*assembly]()}, []reflect.Type{t, reflect.TypeFor[error]()}, false)
	return reflect.MakeFunc(signature, func(args []reflect.Value) []reflect.Value {
		result := reflect.New(t).Elem()
		value, err := get(args[0].Interface().(*assembly))
		if value != nil {
			result.Set(reflect.ValueOf(value))
		}
		return []reflect.Value{result, reflect.ValueOf(&err).Elem()}
	}).Interface()
}

// checkRoutes says in a line what fx would say in a page.
func (p *program) checkRoutes() error {
	for _, function := range p.routes {
		t := reflect.TypeOf(function)
		if t == nil || t.Kind() != reflect.Func {
			continue // fx.Annotate's result, or for fx to refuse
		}
		for _, plugin := range p.plugins {
			if len(p.enabledWith(plugin.Type)) == 0 && slices.Contains(slices.Collect(t.Ins()), plugin.Type) {
				return fmt.Errorf("the routes need a %s, but plugin %q is not enabled: add it under plugins in the config file", plugin.Type, plugin.ID)
			}
		}
	}
	return nil
}
