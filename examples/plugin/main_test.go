package main

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/fx/fxtest"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/plugin/tally"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

func TestCountsSlowCalls(t *testing.T) {
	for name, value := range map[string]string{"XDG_DATA_HOME": t.TempDir(), "NATS_URL": "", "LISTEN": "127.0.0.1:0", "SLOW": "-1s"} {
		t.Setenv(name, value) // every call is slower than that
	}
	var host *core.Host
	module := app.Module(app.ConfigFile("patchbay.yaml"), app.Plugins(embedded.Plugin, tally.Plugin), app.Routes(routes))
	defer fxtest.New(t, module, fx.Populate(&host)).RequireStart().RequireStop()

	var counts map[string]int
	for range 3 {
		require.NoError(t, host.Act(t.Context(), "topic:tally", nil, &counts))
	}
	require.Equal(t, map[string]int{"calls": 2, "slow": 2}, counts)
	_, ok := tally.From(host)
	require.True(t, ok)
}
