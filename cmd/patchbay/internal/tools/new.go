package tools

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/module"

	"github.com/patchbay-go/patchbay/core"
)

var newCommand = core.Command{Name: "new", Summary: "Write a small Go module that builds, runs and has a test", Sub: []core.Command{
	scaffold("service", "A service with one action, in the new folder NAME"),
	scaffold("plugin", "A plugin with one setting, in the new folder NAME"),
}}

// project is what the templates see.
type project struct {
	Name, Module, Package string
	// Program is the package to give to go run.
	Program string
}

var validName = regexp.MustCompile(`^[A-Za-z][\w-]{0,63}$`)

func newProject(kind, name, modulePath string) (project, error) {
	p := project{name, cmp.Or(modulePath, "example.com/"+name), strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(name)), "."}
	if !validName.MatchString(name) {
		return p, fmt.Errorf("the name %q must be a letter followed by up to 63 letters, digits, - and _", name)
	}
	if kind == "plugin" {
		p.Program = "./cmd/" + name
		if token.IsKeyword(p.Package) || slices.Contains([]string{"main", "init"}, p.Package) {
			p.Package += "plugin"
		}
	}
	return p, module.CheckImportPath(p.Module)
}

func scaffold(kind, summary string) core.Command {
	return core.Command{Name: kind, Args: "NAME", Summary: summary, Setup: func(flags *flag.FlagSet) func(context.Context, core.Console) error {
		source, modulePath := sourceFlag(flags), flags.String("module", "", "the module's `path` (default example.com/NAME)")
		return func(ctx context.Context, console core.Console) error {
			folder := console.Args()[0]
			dir, err := filepath.Abs(folder)
			if err != nil {
				return err
			}
			p, err := newProject(kind, filepath.Base(dir), *modulePath)
			if err != nil {
				return err
			}
			if err := os.Mkdir(dir, 0o755); errors.Is(err, fs.ErrExist) { //nolint:gosec // source code, under the user's umask
				return fmt.Errorf("%s exists already: choose another name", folder)
			} else if err != nil {
				return err
			}
			if err := (workspace{dir, console.Err()}).fill(ctx, kind, p, *source); err != nil {
				return errors.Join(err, os.RemoveAll(dir))
			}
			return console.Print(map[string]string{"folder": dir, "module": p.Module}, nil, [][]string{
				{"Wrote " + folder + ". Next:"}, {"  cd " + folder}, {"  go test ./..."}, {"  go run " + p.Program + " run --config patchbay.yaml"},
			})
		}
	}}
}

func (w workspace) fill(ctx context.Context, kind string, p project, source string) error {
	if err := w.initModule(ctx, p.Module, source); err != nil {
		return err
	}
	if err := errors.Join(w.render("both", p.Name, p), w.render(kind, p.Name, p)); err != nil {
		return err
	}
	if _, err := w.run(ctx, "go", "mod", "tidy"); err != nil {
		return err
	}
	// The program describes its own config file, which also shows that it builds.
	schema, err := w.run(ctx, "go", "run", p.Program, "plugins", "--schema")
	if err != nil {
		return err
	}
	return w.write("patchbay.schema.json", schema)
}
