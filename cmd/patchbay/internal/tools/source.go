package tools

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"

	"golang.org/x/mod/modfile"
	gomodule "golang.org/x/mod/module"
	"golang.org/x/mod/semver"
)

const (
	toolkit = "github.com/patchbay-go/patchbay"
	// cloned is where a new module keeps a copy of Patchbay that came from a git URL.
	cloned = "third_party/patchbay"
)

var (
	gitURL      = regexp.MustCompile(`^([a-z+]+://|[\w.-]+@[\w.-]+:)`)
	credentials = regexp.MustCompile(`://[^/\s]*@`)
)

func withoutCredentials(text string) string { return credentials.ReplaceAllString(text, "://****@") }

func sourceFlag(flags *flag.FlagSet) *string {
	return flags.String("patchbay", "", "Patchbay's `source`: a folder, a git URL with an optional #branch or #tag, "+
		"or a version (PATCHBAY_SOURCE; by default, the one that this program was built from)")
}

// ownSource returns the folder or else the published version that this program was built from, or "".
func ownSource() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Path == toolkit && info.Main.Sum != "" {
		return info.Main.Version
	}
	_, file, _, _ := runtime.Caller(0)
	for dir := filepath.Dir(file); filepath.IsAbs(dir) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if name, _ := moduleIn(dir); name == toolkit {
			return dir
		}
	}
	return ""
}

// moduleIn returns the path of the module whose go.mod is in dir.
func moduleIn(dir string) (string, error) {
	data, err := os.ReadFile(filepath.Join(dir, "go.mod"))
	if err != nil {
		return "", fmt.Errorf("%s is not the folder of a Go module: %w", dir, err)
	}
	return modfile.ModulePath(data), nil
}

// initModule writes the go.mod of a module that depends on Patchbay from the given source.
func (w workspace) initModule(ctx context.Context, module, source string) error {
	source = cmp.Or(source, os.Getenv("PATCHBAY_SOURCE"), ownSource())
	if source == "" {
		return errors.New("the source that this program was built from is not here: give --patchbay a folder or a git URL")
	}
	if _, err := w.run(ctx, "go", "mod", "init", module); err != nil {
		return err
	}
	if semver.IsValid(source) {
		_, err := w.run(ctx, "go", "get", toolkit+"@"+source)
		return err
	}
	dir, err := filepath.Abs(source)
	replacement := dir
	if gitURL.MatchString(source) {
		dir, replacement = filepath.Join(w.dir, cloned), "./"+cloned
		err = w.clone(ctx, source, dir)
	}
	if err != nil {
		return err
	}
	if name, err := moduleIn(dir); name != toolkit {
		return cmp.Or(err, fmt.Errorf("%s holds the module %s, not Patchbay", withoutCredentials(source), name))
	}
	// Its checksums spare the go command from looking each one up.
	if sums, err := os.ReadFile(filepath.Join(dir, "go.sum")); err == nil {
		if err := w.write("go.sum", sums); err != nil {
			return err
		}
	}
	return w.replace(toolkit, replacement)
}

// clone copies a repository's files, without its history.
func (w workspace) clone(ctx context.Context, source, dir string) error {
	args := []string{"clone", "--quiet", "--depth=1"}
	url, ref, _ := strings.Cut(source, "#")
	if ref != "" {
		args = append(args, "--branch="+ref)
	}
	if _, err := w.run(ctx, "git", append(args, "--", url, dir)...); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Join(dir, ".git"))
}

// replace makes the module require another from a folder. It does not use go mod edit, which takes an @ in a path for a version.
func (w workspace) replace(module, dir string) error {
	data, err := os.ReadFile(filepath.Join(w.dir, "go.mod"))
	if err != nil {
		return err
	}
	file, err := modfile.Parse("go.mod", data, nil)
	if err != nil {
		return err
	}
	version := "v0.0.0"
	if _, major, _ := gomodule.SplitPathVersion(module); major != "" {
		version = gomodule.PathMajorPrefix(major) + ".0.0"
	}
	if err := errors.Join(file.AddRequire(module, version), file.AddReplace(module, "", dir, "")); err != nil {
		return err
	}
	return w.write("go.mod", modfile.Format(file.Syntax))
}
