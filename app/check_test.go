package app

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/asyncapi"
	"github.com/patchbay-go/patchbay/schema"
)

func typed[In, Out any](pattern string) func(*core.Host) error {
	return func(host *core.Host) error {
		_, err := core.Define[In, Out](pattern).Add(host, func(context.Context, In) (out Out, _ error) { return out, nil })
		return err
	}
}

type (
	charge struct {
		Cents int      `json:"cents"`
		Parts []charge `json:"parts"`
	}
	renamed struct {
		Amount int       `json:"amount"`
		Parts  []renamed `json:"parts"`
	}
	widened struct {
		Cents float64   `json:"cents"`
		Parts []widened `json:"parts"`
		Note  string    `json:"note,omitempty"`
	}
	receipt struct {
		Lines map[string]struct{ N int } `json:"lines"`
	}
	retyped struct {
		Lines map[string]struct{ N string } `json:"lines"`
	}
)

const pay = "topic:pay,cmd:charge"

func TestCheckFindsBreakingChanges(t *testing.T) {
	running := typed[charge, receipt](pay)
	serverFor(t).Host(t, "pay", schema.Publish, running)
	program := func(routes ...any) []Option {
		return []Option{Name("pay"), Available(asyncapi.Plugin), Routes(routes...)}
	}
	sources := [][]string{{"--wait", "1s"}}
	for _, args := range [][]string{{"asyncapi"}, {"asyncapi", "--yaml"}} {
		sources = append(sources, []string{"--against", configFile(t, execute(t, program(running), args...).exits(0))})
	}
	type outcome struct {
		*process
		code int
		want []string
	}
	var outcomes []outcome
	for _, source := range sources {
		check := func(code int, routes any, want ...string) {
			outcomes = append(outcomes, outcome{execute(t, program(routes), append([]string{"check"}, source...)...), code, want})
		}
		check(0, running, "routes compared: 1")
		check(0, typed[widened, receipt](pay), "routes compared: 1")
		check(0, func(h *core.Host) error { return echoes(pay)(h) }, "has types on only one side")
		check(1, typed[renamed, receipt](pay), "input.cents is gone", "input.amount is newly required")
		check(1, typed[charge, retyped](pay), "result.lines[].N changes from integer to string")
		check(1, typed[charge, receipt]("topic:pay,cmd:other"), "the action is gone")
	}
	for _, o := range outcomes {
		o.exits(o.code)
		for _, want := range o.want {
			assert.Contains(t, o.out.String()+o.err.String(), want)
		}
	}
	assert.Contains(t, execute(t, nil, "check", "--against", configFile(t, "a: b")).exits(1), "has no routes of Patchbay")
}

func TestRoutesFlagsReplicasThatDisagreeOnTypes(t *testing.T) {
	server := serverFor(t)
	for _, add := range []func(*core.Host) error{typed[charge, receipt](pay), typed[renamed, receipt](pay)} {
		server.Host(t, "pay", add, typed[charge, receipt]("topic:pay,cmd:same"))
	}
	p := execute(t, nil, "routes", "--wait", "1s")
	assert.Regexp(t, `cmd:charge +action +pay +types differ +2 .*\n.*cmd:same +action +pay +live +2 `, p.exits(0))
	assert.Contains(t, p.err.String(), "the replicas of topic:pay,cmd:charge disagree on its types")
}
