package project

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readAll(t *testing.T, ext string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir("../..", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ext {
			if err == nil && entry.IsDir() && (entry.Name() == "node_modules" || entry.Name() == ".git") {
				return fs.SkipDir
			}
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

// Code in the docs compiles because it is copied from files that do.
func TestGoBlocksAreExcerptsOfSource(t *testing.T) {
	var source strings.Builder
	for _, code := range readAll(t, ".go") {
		source.WriteString(squeeze(code))
	}
	for path, doc := range readAll(t, ".md") {
		// A block that follows a link to its file is whole, and package manual compares the two.
		doc = regexp.MustCompile("(?s)\\(\\.\\./\\.\\./examples/[\\w/]+\\.go\\):\n\n```go\n.*?```").ReplaceAllString(doc, "")
		for _, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(doc, -1) {
			assert.True(t, strings.Contains(source.String(), squeeze(block[1])), "%s: no Go file holds\n%s", path, block[1])
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	for path, doc := range readAll(t, ".md") {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+\.md)(#[\w-]+)?\)`).FindAllStringSubmatch(doc, -1) {
			assert.FileExists(t, filepath.Join(filepath.Dir(path), link[1]), path)
		}
	}
}
