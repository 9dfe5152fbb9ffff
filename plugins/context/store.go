package natscontext

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
)

// ErrUnknown means that no context has the name.
var ErrUnknown = errors.New("unknown context")

const extension = ".json"

// home comes from the user database, not $HOME, as the CLI's does.
func home() (string, error) {
	u, err := user.Current()
	if err != nil {
		return "", fmt.Errorf("finding the home directory: %w", err)
	}
	return u.HomeDir, nil
}

// inStore returns a path in the CLI's directory, which is the same on every OS.
func inStore(elem ...string) (string, error) {
	root := os.Getenv("XDG_CONFIG_HOME")
	if root == "" {
		dir, err := home()
		if err != nil {
			return "", err
		}
		root = filepath.Join(dir, ".config")
	}
	return filepath.Join(root, "nats", filepath.Join(elem...)), nil
}

// Names returns the names of the CLI's contexts, sorted.
func Names() ([]string, error) {
	dir, err := inStore("context")
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), extension); ok && !entry.IsDir() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, nil
}

// Selected returns the name that `nats context select` chose, or "".
func Selected() (string, error) {
	file, err := inStore("context.txt")
	if err != nil {
		return "", nil // a user without a home, as in a container, has selected nothing
	}
	text, err := readFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(text)), err
}

// locate returns the file of a context that is given by its name or its path. A known
// name beats a file of that name in the working directory, unless it ends in .json.
func locate(name string) (string, error) {
	info, err := os.Stat(name)
	isFile := err == nil && !info.IsDir()
	if strings.EqualFold(filepath.Ext(name), extension) && (isFile || name != filepath.Base(name)) {
		return name, nil
	}
	known, err := Names()
	if err != nil {
		return "", err
	}
	if slices.Contains(known, name) {
		return inStore("context", name+extension)
	}
	if isFile {
		return name, nil
	}
	if len(known) == 0 {
		dir, _ := inStore("context") // Names has found it
		return "", fmt.Errorf("%w %q: %s has none; make one with `nats context add`", ErrUnknown, name, dir)
	}
	return "", fmt.Errorf("%w %q: the known ones are %s", ErrUnknown, name, strings.Join(known, ", "))
}

func readFile(file string) ([]byte, error) {
	data, err := os.ReadFile(file)
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}
