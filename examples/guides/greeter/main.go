// Greeter serves a handler that was written for NATS micro, and a new special case beside it.
package main

import (
	"context"
	"encoding/json"

	"github.com/nats-io/nats.go/micro"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/standard"
)

type visitor struct {
	Name string `json:"name"`
}

// greet is the old handler, unchanged.
func greet(req micro.Request) {
	var v visitor
	if err := json.Unmarshal(req.Data(), &v); err != nil || v.Name == "" {
		_ = req.Error("400", "a name is required", nil)
		return
	}
	_ = req.RespondJSON("Hello, " + v.Name)
}

var greetInGerman = core.Define[visitor, string]("topic:greet,lang:de")

func routes(host *core.Host) error {
	// This was service.AddEndpoint("greet", micro.HandlerFunc(greet)).
	if _, err := host.Add("topic:greet", core.Mount(micro.HandlerFunc(greet))); err != nil {
		return err
	}
	_, err := greetInGerman.Add(host, func(_ context.Context, v visitor) (string, error) {
		return "Hallo, " + v.Name, nil
	})
	return err
}

func main() {
	app.Main(app.Name("greeter"), standard.Plugins(), app.Routes(routes))
}
