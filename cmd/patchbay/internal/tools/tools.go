// Package tools has the stock binary's commands that write and build Go programs: new and build.
package tools

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"text/template"

	"github.com/patchbay-go/patchbay/core"
)

// Commands are for app.Commands.
var Commands = []core.Command{newCommand, buildCommand}

//go:embed templates
var templates embed.FS

// workspace is the folder of a module that a command is making.
type workspace struct {
	dir      string
	progress io.Writer
}

// run runs a program in the folder, shows the command and its messages, and returns its output.
func (w workspace) run(ctx context.Context, program string, args ...string) ([]byte, error) {
	fmt.Fprintln(w.progress, "+", program, withoutCredentials(strings.Join(args, " ")))
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...) //nolint:gosec // go or git, with the user's own arguments and no shell
	// A go.work above the folder would not list the new module.
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = w.dir, append(os.Environ(), "GOWORK=off"), &out, w.progress
	switch err := cmd.Run(); {
	case errors.Is(err, exec.ErrNotFound):
		return nil, fmt.Errorf("this command needs %s, which is not on the PATH", program)
	case err != nil:
		return nil, fmt.Errorf("%s %s failed: %w", program, args[0], err)
	}
	return out.Bytes(), nil
}

func (w workspace) write(name string, data []byte) error {
	file := filepath.Join(w.dir, filepath.FromSlash(name))
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil { //nolint:gosec // source code, under the user's umask
		return err
	}
	return os.WriteFile(file, data, 0o644) //nolint:gosec // likewise
}

// render writes the files of a folder of templates. NAME in a file's path stands for name.
func (w workspace) render(folder, name string, data any) error {
	root := path.Join("templates", folder)
	return fs.WalkDir(templates, root, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		t, err := template.ParseFS(templates, file)
		if err != nil {
			return err
		}
		var text bytes.Buffer
		if err := t.Execute(&text, data); err != nil {
			return err
		}
		target := strings.TrimSuffix(strings.TrimPrefix(file, root+"/"), ".tmpl")
		return w.write(strings.NewReplacer("NAME", name, "DOT", ".").Replace(target), text.Bytes())
	})
}
