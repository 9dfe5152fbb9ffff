//go:build unix

package manual

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// programFolders hold the programs that the pages run. Each is named after its own folder.
var programFolders = []string{
	"cmd/patchbay", "examples/quickstart", "examples/tutorial", "examples/guides",
	"examples/monolith", "examples/plugin", "examples/extending",
}

// dispatcher runs the program that it is called as. The one named settings lists the host's settings as a plugin's.
const dispatcher = `package main

import (
	"os"
	"path/filepath"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/standard"
%s)

func main() {
	switch filepath.Base(os.Args[0]) {
	case "settings":
		app.Main(app.Available(core.Plugin[app.Config, struct{}]{ID: "host"}), standard.Plugins())
%s	}
}
`

var (
	binFolder string
	buildOnce = sync.OnceValue(build)
)

func TestMain(m *testing.M) {
	var err error
	if binFolder, err = os.MkdirTemp("", "manual"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(binFolder)
	m.Run()
}

// programs returns a folder with every program of the manual.
func programs(t *testing.T) string {
	require.NoError(t, buildOnce())
	return binFolder
}

// build links all programs into one binary, since linking each would take seconds.
// An overlay gives each an importable copy.
func build() error {
	var imports, cases strings.Builder
	files, overlay, names := map[string]string{}, map[string]string{}, []string{"settings"}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		// Walking the whole module also tells go test's cache when a page has to be run again.
		if err == nil && entry.IsDir() && path != root && (entry.Name()[0] == '.' || entry.Name() == "node_modules") {
			return fs.SkipDir
		}
		folder := strings.TrimPrefix(filepath.Dir(path), root+"/")
		if err != nil || entry.Name() != "main.go" || !holdsPrograms(folder) {
			return err
		}
		source, err := os.ReadFile(path)
		name := filepath.Base(folder)
		names = append(names, name)
		files[name+".go"] = strings.NewReplacer("\npackage main\n", "\npackage program\n", "\nfunc main()", "\nfunc Main()").Replace(string(source))
		overlay[filepath.Join(folder, "program", "main.go")] = filepath.Join(binFolder, name+".go")
		fmt.Fprintf(&imports, "\t%s %q\n", name, module+folder+"/program")
		fmt.Fprintf(&cases, "\tcase %q:\n\t\t%[1]s.Main()\n", name)
		return err
	})
	if err != nil {
		return err
	}
	replacements, err := json.Marshal(map[string]any{"Replace": overlay})
	if err != nil {
		return err
	}
	files["overlay.json"], files["all.go"] = string(replacements), fmt.Sprintf(dispatcher, &imports, &cases)
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(binFolder, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	all := filepath.Join(binFolder, "all")
	cmd := exec.Command("go", "build", "-ldflags=-s -w", "-overlay", filepath.Join(binFolder, "overlay.json"), "-o", all, all+".go")
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	for _, name := range names {
		if err := os.Symlink(all, filepath.Join(binFolder, name)); err != nil {
			return err
		}
	}
	return nil
}

func holdsPrograms(folder string) bool {
	for _, top := range programFolders {
		if strings.HasPrefix(folder+"/", top+"/") {
			return true
		}
	}
	return false
}
