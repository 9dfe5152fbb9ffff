// Shout shows a plugin that adds an action, and a command that calls it.
package main

import (
	"context"
	"flag"
	"strings"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

type phrase struct {
	Text string `json:"text"`
}

var upper = core.Define[phrase, phrase]("topic:shout")

var plugin = core.Plugin[struct{}, struct{}]{
	ID: "shout", Summary: "Turn text into capitals",
	New: func(host *core.Host, none struct{}) (struct{}, error) {
		return none, host.AddAll(upper.Handle(func(_ context.Context, p phrase) (phrase, error) {
			return phrase{strings.ToUpper(p.Text)}, nil
		}))
	},
	Commands: []core.Command{{Name: "say", Args: "TEXT", Summary: "Have the service shout TEXT", Setup: say}},
}

// say declares the command's flags, and returns the function that runs it.
func say(flags *flag.FlagSet) func(context.Context, core.Console) error {
	suffix := flags.String("suffix", "!", "what to end with")
	return func(ctx context.Context, console core.Console) error {
		client, err := console.Client(ctx)
		if err != nil {
			return err
		}
		reply, err := upper.Act(ctx, client, phrase{console.Args()[0] + *suffix})
		if err != nil {
			return err
		}
		return console.Print(reply, []string{"TEXT"}, [][]string{{reply.Text}})
	}
}

func main() { app.Main(app.Plugins(embedded.Plugin, plugin)) }
