//go:build unix

package manual

import (
	"flag"
	"go/format"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	root   = "../.."
	module = "github.com/patchbay-go/patchbay/"
)

var update = flag.Bool("update", false, "write the examples and the settings into the manual")

var blockPattern = regexp.MustCompile("(?ms)^(?:\\[`([^`\n]+)`\\]\\(([^)\n]+)\\):\n\n)?```([^\n]*)\n(.*?)^```$")

// block is a code block of a page.
type block struct {
	name, source string // of the file that it shows, if any: the reader's and the repository's
	info, text   string
	start, end   int // of the text in the page
}

func readPage(t *testing.T, path string) (page string, blocks []block) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	page = string(data)
	for _, at := range blockPattern.FindAllStringSubmatchIndex(page, -1) {
		b := block{info: page[at[6]:at[7]], text: page[at[8]:at[9]], start: at[8], end: at[9]}
		if at[2] >= 0 {
			b.name, b.source = page[at[2]:at[3]], filepath.Join(filepath.Dir(path), page[at[4]:at[5]])
		}
		blocks = append(blocks, b)
	}
	return page, blocks
}

func pagesIn(t *testing.T, folder string) []string {
	pages, err := filepath.Glob(filepath.Join(root, "docs", folder, "*.md"))
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	return pages
}

// asTheReaderHasIt returns an example's file as it is in the reader's own module.
func asTheReaderHasIt(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	if filepath.Ext(path) == ".go" {
		data, err = format.Source([]byte(strings.ReplaceAll(string(data), module+"examples/", "example.com/")))
		require.NoError(t, err)
	}
	return string(data)
}

func keepCurrent(t *testing.T, path, want string) {
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(want), 0o600))
	}
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, want, string(got), "%s is out of date: run go test ./internal/manual -update", path)
}

func TestPagesShowTheExamplesAsTheyAre(t *testing.T) {
	for _, path := range pagesIn(t, "*") {
		page, blocks := readPage(t, path)
		var want strings.Builder
		done := 0
		for _, b := range blocks {
			if b.name != "" {
				want.WriteString(page[done:b.start] + asTheReaderHasIt(t, b.source))
				done = b.end
			}
		}
		keepCurrent(t, path, want.String()+page[done:])
	}
}

func TestTutorial(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	for _, page := range pagesIn(t, "tutorial") {
		r.follow(page)
	}
	assert.Positive(t, r.commands)
}

func TestGuides(t *testing.T) {
	t.Parallel()
	for _, folder := range []string{"guides", "extending"} {
		index := filepath.Join(root, "docs", folder, "README.md")
		for _, page := range pagesIn(t, folder) {
			if page == index {
				continue
			}
			t.Run(folder+"/"+filepath.Base(page), func(t *testing.T) {
				t.Parallel()
				r := newReader(t)
				r.follow(index) // for the files that a folder's pages share
				r.follow(page)
				assert.Positive(t, r.commands, "a guide shows a command and its output")
			})
		}
	}
}
