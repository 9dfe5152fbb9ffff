package cache

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Config is the plugin's settings. The zero value is the default.
type Config struct {
	MaxBytes core.Size `json:"max_bytes" default:"64MiB" doc:"Memory for the results of all routes."`
	Routes   []Rule    `json:"routes" doc:"Actions to cache. A rule's for and by_meta replace those in code, and the rest adds to them."`
}

// Rule gives one action the package's options from a config file.
type Rule struct {
	Pattern string        `json:"pattern" doc:"The action's pattern."`
	For     time.Duration `json:"for" doc:"How long a result is kept."`
	DropOn  []Drop        `json:"drop_on" doc:"Events that drop results."`
	Shared  bool          `json:"shared" doc:"Gives one caller's result to others."`
	ByMeta  []string      `json:"by_meta" default:"all keys" doc:"The keys of the metadata on which a result depends."`
}

// Drop is an event that drops results. See DropOn.
type Drop struct {
	Event  string   `json:"event" doc:"The event's pattern."`
	Fields []string `json:"fields" doc:"Top-level fields in which the event and a result's message must agree."`
}

type (
	lifetime time.Duration
	shared   struct{}
	metaKeys []string
)

var guard = driver.Guard{Name: pluginID}

// For keeps an action's results for d. A host without the plugin refuses to serve the action.
func For(d time.Duration) core.Option { return core.Attach(lifetime(d), guard) }

// DropOn drops results on every replica when an event fits the pattern: those whose
// message has the same values as the event in the top-level fields. A field that
// either of them lacks agrees with anything. An action can have several.
func DropOn(event string, fields ...string) core.Option {
	// The host collects a guard's needs, whereas a second attached value would hide the first.
	need, _ := json.Marshal(Drop{event, fields}) // only text
	return core.Attach(driver.Guard{Name: pluginID, Needs: []string{string(need)}})
}

// Shared declares that a result does not depend on who calls, so that callers with
// different tokens get the same one. Each must still pass the action's guards.
func Shared() core.Option { return core.Attach(shared{}, guard) }

// ByMeta declares that a result depends on no metadata but these keys, and the caller's token.
func ByMeta(keys ...string) core.Option {
	return core.Attach(append(metaKeys{}, keys...), guard)
}

// ruleOf lays a config file's rule over a route's options. It reports whether either asks for a cache.
func ruleOf(route *core.Route, configured Rule) (rule Rule, wanted bool, err error) {
	rule, wanted = configured, configured.Pattern != ""
	rule.DropOn = slices.Clone(rule.DropOn)
	for _, g := range route.Info().Guards {
		if g.Name != pluginID {
			continue
		}
		wanted = true
		for _, need := range g.Needs {
			var d Drop
			if err := json.Unmarshal([]byte(need), &d); err != nil {
				return rule, true, err
			}
			rule.DropOn = append(rule.DropOn, d)
		}
	}
	if d, _ := core.Attached[lifetime](route); rule.For == 0 {
		rule.For = time.Duration(d)
	}
	if keys, _ := core.Attached[metaKeys](route); rule.ByMeta == nil {
		rule.ByMeta = keys
	}
	_, isShared := core.Attached[shared](route)
	if rule.Shared = rule.Shared || isShared; wanted && rule.For <= 0 {
		return rule, true, errors.New("it needs a positive time to keep results, from cache.For or the setting for")
	}
	return rule, wanted, rule.check()
}

func (r Rule) check() error {
	if r.For < 0 {
		return errors.New("for cannot be negative")
	}
	for _, d := range r.DropOn {
		if _, _, err := driver.ParsePattern(d.Event); err != nil {
			return fmt.Errorf("the event that drops results: %w", err)
		}
		if slices.Contains(d.Fields, "") {
			return fmt.Errorf("a field of the event %s has no name", d.Event)
		}
	}
	return nil
}
