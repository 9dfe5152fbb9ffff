package asyncapi_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/asyncapi"
)

// asProgram makes the test binary run program, which exits.
const asProgram = "ASYNCAPI_TEST_PROGRAM"

func program() {
	app.Main(app.Name("shop"), app.Available(asyncapi.Plugin), app.Routes(func(h *core.Host) error {
		return errOf(core.Define[order, int]("topic:orders,cmd:place").Add(h, func(context.Context, order) (int, error) { return 0, nil }))
	}))
}

func runProgram(t *testing.T, args ...string) (stdout, stderr string, err error) {
	self, err := os.Executable()
	require.NoError(t, err)
	var errs strings.Builder
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env, cmd.Stderr = []string{asProgram + "=1", "XDG_CONFIG_HOME=" + t.TempDir()}, &errs
	output, err := cmd.Output()
	return string(output), errs.String(), err
}

func TestCommands(t *testing.T) {
	out, errs, err := runProgram(t, "asyncapi")
	require.NoError(t, err, errs)
	assert.JSONEq(t, `"patchbay"`, at(t, out, "operations/orders_place/bindings/nats/queue"))

	file, err := filepath.Abs("testdata/shop-v3.yaml")
	require.NoError(t, err)
	config := write(t, "patchbay.yaml", "plugins:\n  asyncapi:\n    file: "+file)
	out, errs, err = runProgram(t, "asyncapi", "--yaml", "--config", config)
	require.NoError(t, err, errs)
	assert.Contains(t, out, "queue: placers")

	_, errs, err = runProgram(t, "validate", "--config", config)
	require.Error(t, err)
	assert.Contains(t, errs, `operation "userSeen" has no route`)

	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	server.Host(t, "other", func(h *core.Host) error { return errOf(h.Add("topic:ping", nothing)) })
	out, errs, err = runProgram(t, "asyncapi", "--server", server.URL(), "--wait", "2s")
	require.NoError(t, err, errs)
	assert.NotContains(t, errs, "warning")
	assert.NotEmpty(t, at(t, out, "operations/other_ping"))
	assert.NotContains(t, out, "orders")
}
