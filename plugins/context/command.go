package natscontext

import (
	"context"
	"flag"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
)

var listCommand = core.Command{
	Name:    "contexts",
	Summary: "List the nats CLI's contexts",
	Setup:   func(*flag.FlagSet) func(context.Context, core.Console) error { return list },
}

type listed struct {
	Name        string `json:"name"`
	Selected    bool   `json:"selected"`
	URL         string `json:"url"`
	Description string `json:"description"`
	Error       string `json:"error,omitempty"`
}

func list(_ context.Context, console core.Console) error {
	names, err := Names()
	if err != nil {
		return err
	}
	selected, err := Selected()
	if err != nil {
		return err
	}
	contexts, rows := []listed{}, [][]string{}
	for _, name := range names {
		entry, mark := listed{Name: name, Selected: name == selected}, ""
		if entry.Selected {
			mark = "*"
		}
		if c, err := read(name); err != nil {
			entry.Error = err.Error()
		} else {
			entry.URL, entry.Description = connect.Mask(c.Config.URL), c.Description
		}
		contexts, rows = append(contexts, entry), append(rows, []string{name, mark, entry.URL, entry.Description + entry.Error})
	}
	return console.Print(contexts, []string{"NAME", "SELECTED", "URL", "DESCRIPTION"}, rows)
}
