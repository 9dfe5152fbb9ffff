// Tenants shows a plugin whose middleware refuses calls that name no tenant.
package main

import (
	"context"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

var errNoTenant = core.NewError(400, "NoTenant", "the call names no tenant")

var plugin = core.Plugin[struct{}, struct{}]{
	ID: "tenants", Summary: "Require a tenant on every call",
	New: func(host *core.Host, none struct{}) (struct{}, error) {
		return none, host.Hook(core.Hook{Name: "tenants", Serve: requireTenant, Stage: driver.StageAuthorize})
	},
}

func requireTenant(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		if core.Meta(ctx, "tenant") == "" {
			return nil, driver.Refuse(errNoTenant, "%s needs the metadata tenant", req.Pattern)
		}
		return next(ctx, req)
	}
}

var whoami = core.Define[struct{}, string]("topic:whoami")

func main() {
	app.Main(
		app.Plugins(embedded.Plugin, plugin),
		app.Routes(whoami.Handle(func(ctx context.Context, _ struct{}) (string, error) {
			return core.Meta(ctx, "tenant"), nil
		})),
	)
}
