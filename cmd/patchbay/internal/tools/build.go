package tools

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/mod/module"

	"github.com/patchbay-go/patchbay/core"
)

var buildCommand = core.Command{
	Name: "build", Summary: "Build a binary with the stock plugins and third-party ones",
	Setup: func(flags *flag.FlagSet) func(context.Context, core.Console) error {
		var plugins []dependency
		flags.Func("with", "a package that exports Plugin, as `MODULE[@VERSION][=LOCAL_PATH]`; can be repeated", func(text string) error {
			d, err := parseDependency(text)
			plugins = append(plugins, d)
			return err
		})
		source, output := sourceFlag(flags), flags.String("output", "patchbay", "the `file` to write")
		return func(ctx context.Context, console core.Console) error {
			file, err := filepath.Abs(*output)
			if err != nil {
				return err
			}
			if info, err := os.Stat(file); err == nil && info.IsDir() {
				return fmt.Errorf("%s is a folder: give --output the name of a file", *output)
			}
			dir, err := os.MkdirTemp("", "patchbay-build")
			if err != nil {
				return err
			}
			defer os.RemoveAll(dir)
			if err := (workspace{dir, console.Err()}).build(ctx, *source, plugins, file); err != nil {
				return err
			}
			return console.Print(map[string]string{"output": file}, nil, [][]string{{"Built " + file}})
		}
	},
}

// dependency is a package that exports a Plugin.
type dependency struct {
	Package string
	version string
	// module and dir are set if it comes from a folder.
	module, dir string
}

func parseDependency(text string) (d dependency, err error) {
	name, dir, local := strings.Cut(text, "=")
	d.Package, d.version, _ = strings.Cut(name, "@")
	if err := module.CheckImportPath(d.Package); err != nil || !local {
		return d, err
	}
	if d.dir, err = filepath.Abs(dir); err != nil {
		return d, err
	}
	if d.module, err = moduleIn(d.dir); err == nil && !strings.HasPrefix(d.Package+"/", d.module+"/") {
		err = fmt.Errorf("%s holds the module %s, which has no package %s", dir, d.module, d.Package)
	}
	return d, err
}

func (w workspace) build(ctx context.Context, source string, plugins []dependency, file string) error {
	if err := w.initModule(ctx, "patchbay", source); err != nil {
		return err
	}
	errs, get := []error{w.render("build", "", plugins)}, []string{"get"}
	for _, d := range plugins {
		switch {
		case d.module == toolkit: // initModule has chosen its source
		case d.dir != "":
			errs = append(errs, w.replace(d.module, d.dir))
		case d.version != "":
			get = append(get, d.Package+"@"+d.version)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if len(get) > 1 {
		if _, err := w.run(ctx, "go", get...); err != nil {
			return err
		}
	}
	// With -mod=mod, go adds what is still missing, at its latest version.
	_, err := w.run(ctx, "go", "build", "-mod=mod", "-buildvcs=false", "-o", file, ".")
	return err
}
