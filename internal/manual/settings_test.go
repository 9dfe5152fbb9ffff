//go:build unix

package manual

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const settingsIntroduction = `# Settings

This page lists every key of the [config file](configuration.md), which also explains how values are written.
It is generated from the code by ` + "`go test ./internal/manual -update`" + `. For the plugins in your own program, run its
command ` + "`plugins`" + `.

A dot stands for nesting, and ` + "`[]`" + ` for each entry of a list. An empty default means no value, or false.
A [reload](configuration.md#reload) cannot change a key that is marked "restart".
`

func TestSettingsReferenceIsCurrent(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(filepath.Join(programs(t), "settings"), "plugins", "--json")
	cmd.Env = []string{"HOME=" + t.TempDir()}
	out, err := cmd.Output()
	require.NoError(t, err)
	var plugins []struct {
		ID, Summary string
		Settings    []struct {
			Key, Type, Default, Doc string
			Restart                 bool
		}
	}
	require.NoError(t, json.Unmarshal(out, &plugins))
	assert.Greater(t, len(plugins), 10)

	var page strings.Builder
	page.WriteString(settingsIntroduction)
	escape := strings.NewReplacer("|", `\|`, "<", `\<`, "*", `\*`, "$", `\$`)
	for _, plugin := range plugins {
		if plugin.ID == "host" {
			page.WriteString("\n## The host\n\nThese keys are at the top of the file.\n")
		} else {
			fmt.Fprintf(&page, "\n## plugins.%s\n\n%s.\n", plugin.ID, strings.TrimSuffix(plugin.Summary, "."))
		}
		if len(plugin.Settings) > 0 {
			page.WriteString("\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n")
		}
		for _, s := range plugin.Settings {
			if s.Restart {
				s.Type += ", restart"
			}
			fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n", s.Key, s.Type, escape.Replace(s.Default), escape.Replace(strings.TrimSpace(s.Doc)))
		}
	}
	keepCurrent(t, filepath.Join(root, "docs", "settings.md"), page.String())
}
