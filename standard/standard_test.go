package standard

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/plugin/tally"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func TestGivenPluginsAreEnabledAndReplaceStockOnes(t *testing.T) {
	t.Setenv("NATS_URL", "")
	t.Setenv("NATS_CONTEXT", "")
	file := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(file, []byte("plugins: {embedded: off, context: off}"), 0o600))
	build := func(routes any, given ...core.AnyPlugin) error {
		return fx.New(fx.NopLogger, app.Module(app.ConfigFile(file), Plugins(given...), app.Routes(routes))).Err()
	}
	require.NoError(t, build(func(*requestmany.Many, *tally.Tally) {}, tally.Plugin, requestmany.Plugin))
	require.ErrorContains(t, build(func() {}, requestmany.Plugin.With(requestmany.Config{Window: 1})), "window must be")
	require.ErrorContains(t, build(func(*streaming.Streams) {}), `plugin "streaming" is not enabled`)
}

func TestEveryStockPluginIsListed(t *testing.T) {
	files, err := filepath.Glob("../plugins/*/*.go")
	require.NoError(t, err)
	var want, got []string
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		if regexp.MustCompile(`(?m)^var Plugin = core\.Plugin\[`).Match(text) {
			want = append(want, filepath.Base(filepath.Dir(file)))
		}
	}
	for _, plugin := range slices.Concat(byDefault, onRequest) {
		got = append(got, plugin.Describe().ID)
	}
	assert.ElementsMatch(t, want, got)
}
