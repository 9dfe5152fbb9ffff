package answer

import (
	"fmt"
	"maps"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Rules are a config file's settings for routes, by the canonical text of their patterns.
type Rules[T any] map[string]T

// Add gives a pattern its rule.
func (r Rules[T]) Add(pattern string, rule T) error {
	pattern, _, err := driver.ParsePattern(pattern)
	if _, taken := r[pattern]; err == nil && taken {
		err = fmt.Errorf("%s is listed twice", pattern)
	}
	if err == nil {
		r[pattern] = rule
	}
	return err
}

// WarnOfUnused logs the rules that name none of the host's routes. They are no
// error: the route may come later, or belong to another service that shares the file.
func (r Rules[T]) WarnOfUnused(host *core.Host, plugin string) {
	unused := maps.Clone(r)
	for _, route := range host.Routes() {
		delete(unused, route.Info().Pattern)
	}
	for pattern := range unused {
		host.Logger().Warn("settings name a route that this host lacks", "plugin", plugin, "pattern", pattern)
	}
}
