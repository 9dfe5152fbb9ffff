// Banner shows a plugin with settings.
package main

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
)

// Config is the key plugins.banner of a config file.
type Config struct {
	Text   string      `json:"text" default:"Welcome" doc:"What the banner says."`
	Repeat int         `json:"repeat" default:"1" doc:"How often it says so."`
	APIKey core.Secret `json:"api_key" reload:"restart" doc:"The key for the printing service."`
}

// Validate runs when the settings are read. It allows 0, which is what a missing key gives.
func (c Config) Validate() error {
	if c.Repeat < 0 || c.Repeat > 10 {
		return errors.New("repeat must be from 1 to 10")
	}
	return nil
}

var plugin = core.Plugin[Config, struct{}]{ID: "banner", Summary: "Serve a banner", New: newBanner}

func newBanner(host *core.Host, cfg Config) (struct{}, error) {
	// The default tags are only shown to users. These lines are what applies the defaults.
	text := cmp.Or(cfg.Text, "Welcome")
	repeat := cmp.Or(cfg.Repeat, 1)

	_, err := host.Add("topic:banner", func(context.Context, *core.Request) (any, error) {
		return strings.Repeat(text+"!", repeat), nil
	})
	return struct{}{}, err
}

func main() { app.Main(app.Plugins(plugin)) }
