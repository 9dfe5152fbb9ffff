package standard_test

import (
	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/examples/plugin/tally"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/standard"
)

func ExamplePlugins() {
	app.Main(standard.Plugins(requestmany.Plugin, tally.Plugin))
}
