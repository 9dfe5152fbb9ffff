package project

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/patchbay-go/patchbay/"
	server = "github.com/nats-io/nats-server/"
	fx     = "go.uber.org/fx"
)

func TestImportRules(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}}|{{join .Imports " "}}|{{join .Deps " "}}`, module+"...").Output()
	require.NoError(t, err)
	checked := 0
	for line := range strings.Lines(string(out)) {
		parts := strings.Split(line, "|")
		name, ours := strings.CutPrefix(parts[0], module)
		if !ours {
			continue
		}
		checked++
		imports, links := strings.Fields(parts[1]), strings.Fields(parts[2])
		never := func(list []string, prefixes ...string) {
			for _, prefix := range prefixes {
				assert.False(t, slices.ContainsFunc(list, func(p string) bool { return strings.HasPrefix(p, prefix) }), "%s depends on %s", name, prefix)
			}
		}
		switch top, _, _ := strings.Cut(name, "/"); top {
		case "cmd", "examples", "standard":
		case "patchbaytest":
			never(links, fx, module+"plugins/")
		case "app":
			never(links, server, module+"plugins/")
		case "plugins":
			never(imports, module+"internal/")
			never(links, fx, module+"app")
			if name != "plugins/embedded" && name != "plugins/streaming/streamingtest" {
				never(links, server)
			}
		default:
			never(links, server, fx, module+"plugins/", module+"app")
		}
	}
	assert.Greater(t, checked, 10)
}
