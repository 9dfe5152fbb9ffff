// Patchbay is the stock binary: the command line with every stock plugin, and no routes of its own.
package main

import (
	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/cmd/patchbay/internal/tools"
	"github.com/patchbay-go/patchbay/standard"
)

func main() { app.Main(stock()...) }

func stock() []app.Option {
	return []app.Option{standard.Plugins(), app.Commands(tools.Commands...)}
}
