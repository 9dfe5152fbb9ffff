// Plugin is a service with a third-party plugin, which is in folder tally.
package main

import (
	"context"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/plugin/tally"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

func main() {
	app.Main(app.Plugins(embedded.Plugin, tally.Plugin), app.Routes(routes))
}

// routes asks for the plugin's value by its type, and app passes it in.
func routes(host *core.Host, counts *tally.Tally) error {
	_, err := host.Add("topic:tally", func(context.Context, *core.Request) (any, error) {
		return map[string]int64{"calls": counts.Calls.Load(), "slow": counts.Slow.Load()}, nil
	})
	return err
}
