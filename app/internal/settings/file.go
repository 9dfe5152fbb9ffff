// Package settings reads config files into tagged structs, and describes,
// prints and compares such structs.
package settings

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Limits of a file. The last two stop aliases that multiply or contain themselves.
const (
	MaxSize   = 4 << 20
	maxValues = 500_000
	maxDepth  = 100
)

// File is a parsed config file, which collects its problems. The zero value
// stands for no file, so that settings from elsewhere are reported the same way.
type File struct {
	name, dir string
	root      *yaml.Node
	lines     map[string]int
	off       map[string]bool
	problems  []problem
	values    int
	depth     int
}

type problem struct {
	line       int
	path, text string
}

// Contents returns the bytes of a file that is within MaxSize.
func Contents(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if len(data) > MaxSize {
		return nil, fmt.Errorf("%s: a config file can have at most %d MiB", name, MaxSize>>20)
	}
	return data, err
}

// Parse reads YAML or JSON. Relative paths in it start at the directory of name.
func Parse(name string, data []byte) (*File, error) {
	dir, err := filepath.Abs(filepath.Dir(name))
	if err != nil {
		return nil, err
	}
	f := &File{name: name, dir: dir, lines: map[string]int{}, off: map[string]bool{}}
	if line := jsonComment(name, data); line > 0 {
		return nil, fmt.Errorf("%s:%d: JSON has no comments: remove this one, or write the file as YAML, where # begins a comment", name, line)
	}
	documents := yaml.NewDecoder(bytes.NewReader(jsonAsYAML(data)))
	for {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF) && f.root == nil:
			// It is more likely half written than meant to drop every setting.
			return nil, fmt.Errorf("%s is empty; for no settings, write {}", name)
		case errors.Is(err, io.EOF):
			return f, nil
		case err != nil:
			return nil, syntaxError(name, data, err)
		case isNull(document.Content[0]):
		case f.root != nil:
			return nil, fmt.Errorf("%s:%d: a config file holds one document, and a second begins here", name, document.Line)
		default:
			f.root = document.Content[0]
		}
	}
}

var (
	jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	// textOrComment also takes strings and URLs, so that their slashes begin no comment.
	textOrComment = regexp.MustCompile(jsonString.String() + `|\w://|//.*|/\*(?s:.*?)\*/`)
)

// jsonComment returns the line of the first comment in a JSON file, or 0. YAML would take it for a part of a key.
func jsonComment(name string, data []byte) (line int) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	without := bytes.Clone(data)
	for _, at := range textOrComment.FindAllIndex(data, -1) {
		if data[at[0]] == '/' {
			copy(without[at[0]:], bytes.Repeat([]byte(" "), at[1]-at[0]))
			if line == 0 {
				line = lineAt(data, at[0])
			}
		}
	}
	if json.Valid(without) || strings.EqualFold(filepath.Ext(name), ".json") && bytes.HasPrefix(bytes.TrimSpace(without), []byte("{")) {
		return line
	}
	return 0
}

func lineAt(data []byte, offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }

// jsonAsYAML respells the strings of a JSON file, since YAML lacks some of their escapes.
func jsonAsYAML(data []byte) []byte {
	if !json.Valid(bytes.TrimPrefix(data, []byte("\ufeff"))) {
		return data
	}
	return jsonString.ReplaceAllFunc(data, func(quoted []byte) []byte {
		var text string
		_ = json.Unmarshal(quoted, &text) // the file is valid
		return strconv.AppendQuote(nil, text)
	})
}

var (
	syntaxLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	// unseen finds causes that neither the parser's message nor an editor shows.
	unseen = regexp.MustCompile(`(?m)^ *[\t\x{a0}] *[\w-]|:\x{a0}`)
)

func syntaxError(name string, data []byte, err error) error {
	text := err.Error()
	if strings.Contains(text, "unknown anchor") {
		// The parser's message quotes the word, which is often a password.
		return fmt.Errorf("%s: a value begins with * but names no anchor: put it in quotes", name)
	}
	if match := syntaxLine.FindStringSubmatch(text); match != nil {
		name, text = name+":"+cmp.Or(match[1], "1"), text[len(match[0]):]
	}
	if at := unseen.FindIndex(data); at != nil {
		text += fmt.Sprintf(" (line %d has a tab or a no-break space where YAML needs a space)", lineAt(data, at[0]))
	}
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("```")) {
		text += " (the file begins with a Markdown fence)"
	}
	return fmt.Errorf("%s: %s", name, text)
}

// Sections is a mapping whose keys each have a struct of their own. A key can also be just on or off.
type Sections struct {
	// Noun is what errors call a key.
	Noun string
	// Targets holds a pointer for each key that may appear.
	Targets map[string]any
}

func (s Sections) keys() []string { return slices.Sorted(maps.Keys(s.Targets)) }

// Decode lays the file over target, a pointer to a struct. Memory that target
// shares through pointers, maps and slices is never written.
func (f *File) Decode(target any) { f.decode(f.root, reflect.ValueOf(target).Elem(), "") }

// Has reports whether the file has the key at path, such as "plugins.auth".
func (f *File) Has(path string) bool { return f.lines[path] > 0 }

// Off reports whether the file says off in place of the section at path.
func (f *File) Off(path string) bool { return f.off[path] }

// Report adds err as problems of the setting at path, one for each of its lines.
func (f *File) Report(path string, err error) {
	if err == nil {
		return
	}
	for text := range strings.Lines(err.Error()) {
		// A plugin names itself, for programs that have no file.
		text = strings.TrimPrefix(text, path[strings.LastIndex(path, ".")+1:]+": ")
		// Messages usually begin with the key that they are about.
		key, _, _ := strings.Cut(text, " ")
		line := cmp.Or(f.lines[join(path, strings.TrimSuffix(key, ":"))], f.lines[path])
		f.problems = append(f.problems, problem{line, path, strings.TrimSpace(text)})
	}
}

// Faulty reports whether there is a problem at or under path.
func (f *File) Faulty(path string) bool {
	return slices.ContainsFunc(f.problems, func(p problem) bool { return strings.HasPrefix(p.path+".", path+".") })
}

func (f *File) failf(at *yaml.Node, path, format string, args ...any) {
	f.problems = append(f.problems, problem{at.Line, path, fmt.Sprintf(format, args...)})
}

// Err returns every problem so far, one a line, in the file's order.
func (f *File) Err() error {
	const most = 100
	slices.SortStableFunc(f.problems, func(a, b problem) int { return a.line - b.line })
	var errs []error
	for _, p := range f.problems[:min(len(f.problems), most)] {
		text := p.text
		if p.path != "" {
			text = p.path + ": " + text
		}
		if p.line > 0 {
			text = f.name + ":" + strconv.Itoa(p.line) + ": " + text
		}
		errs = append(errs, errors.New(text))
	}
	if more := len(f.problems) - most; more > 0 {
		errs = append(errs, fmt.Errorf("and %d more problems", more))
	}
	return errors.Join(errs...)
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}
