// Package standard lists every stock plugin in one option, for a program built on package app.
//
// It links them all, nats-server included. A program that wants a smaller
// binary lists only its own with app.Plugins and app.Available.
package standard

import (
	"slices"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/admin"
	"github.com/patchbay-go/patchbay/plugins/asyncapi"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/cache"
	"github.com/patchbay-go/patchbay/plugins/console"
	natscontext "github.com/patchbay-go/patchbay/plugins/context"
	"github.com/patchbay-go/patchbay/plugins/cron"
	"github.com/patchbay-go/patchbay/plugins/embedded"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/plugins/hemera"
	"github.com/patchbay-go/patchbay/plugins/idempotency"
	"github.com/patchbay-go/patchbay/plugins/outbox"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/resilience"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/sysclient"
	"github.com/patchbay-go/patchbay/plugins/telemetry"
	"github.com/patchbay-go/patchbay/plugins/validate"
)

var (
	// byDefault find or start a server.
	byDefault = []core.AnyPlugin{natscontext.Plugin, embedded.Plugin}
	// The gateway is last, so it opens last and closes first.
	onRequest = []core.AnyPlugin{
		admin.Plugin, telemetry.Plugin, auth.Plugin, resilience.Plugin, validate.Plugin, idempotency.Plugin, cache.Plugin,
		requestmany.Plugin, streaming.Plugin, cron.Plugin, outbox.Plugin, sysclient.Plugin, hemera.Plugin, asyncapi.Plugin, console.Plugin, gateway.Plugin,
	}
)

// Plugins lists every stock plugin. The plugins context and embedded are enabled
// unless the config file says off, and the others when it names them.
//
// The given plugins are enabled as by app.Plugins. One that has the ID of a stock plugin takes its
// place, which is how to enable that in code or to give it settings: Plugins(gateway.Plugin.With(config)).
func Plugins(enabled ...core.AnyPlugin) app.Option {
	var opts []app.Option
	rest := slices.Clone(enabled)
	for i, stock := range slices.Concat(byDefault, onRequest) {
		given := slices.IndexFunc(rest, func(p core.AnyPlugin) bool { return p.Describe().ID == stock.Describe().ID })
		switch {
		case given >= 0:
			opts, rest = append(opts, app.Plugins(rest[given])), slices.Delete(rest, given, given+1)
		case i < len(byDefault):
			opts = append(opts, app.Plugins(stock))
		default:
			opts = append(opts, app.Available(stock))
		}
	}
	return app.Options(append(opts, app.Plugins(rest...))...)
}
