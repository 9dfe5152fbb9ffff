// Patchbay is the stock binary: the command line with every stock plugin, and no routes of its own.
package main

import (
	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/plugins/asyncapi"
	"github.com/patchbay-go/patchbay/plugins/auth"
	natscontext "github.com/patchbay-go/patchbay/plugins/context"
	"github.com/patchbay-go/patchbay/plugins/embedded"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/plugins/hemera"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/resilience"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/sysclient"
	"github.com/patchbay-go/patchbay/plugins/telemetry"
	"github.com/patchbay-go/patchbay/plugins/validate"
)

func main() { app.Main(stock()...) }

func stock() []app.Option {
	return []app.Option{
		app.Plugins(natscontext.Plugin, embedded.Plugin),
		// Middleware, the outermost first: telemetry sees every refusal, and only a known caller
		// uses up a rate limit or learns what is wrong with its input.
		app.Available(telemetry.Plugin, auth.Plugin, resilience.Plugin, validate.Plugin),
		// The gateway is last, so it opens last and closes first.
		app.Available(requestmany.Plugin, streaming.Plugin, sysclient.Plugin, hemera.Plugin, asyncapi.Plugin, gateway.Plugin),
	}
}
