package asyncapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxReferences is how many references can follow each other, which ends circles.
const maxReferences = 32

// node is a value in an AsyncAPI file, or in one that it refers to. The first
// reference that cannot be followed sticks to every node below it.
type node struct {
	value any
	file  string
	files map[string]any // all that have been read, by path
	err   error
}

func parse(text []byte) (value any, err error) {
	// Some JSON, such as an escaped emoji, is not YAML to the library.
	if text = bytes.TrimPrefix(text, []byte("\ufeff")); json.Valid(text) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		err = decoder.Decode(&value)
	} else {
		err = yaml.Unmarshal(text, &value)
	}
	return value, err
}

// open returns the root of a file.
func (n node) open(path string) node {
	n.file = path
	if _, read := n.files[path]; !read {
		text, err := os.ReadFile(path)
		if err != nil {
			return node{err: err}
		}
		if n.files[path], err = parse(text); err != nil {
			delete(n.files, path)
			return node{err: fmt.Errorf("%s: %w", path, err)}
		}
	}
	n.value = n.files[path]
	return n
}

// fields returns an object's fields, or nil.
func (n node) fields() map[string]any {
	// YAML gives this type if a key is not text, such as an unquoted 404.
	if mixed, ok := n.value.(map[any]any); ok {
		fields := map[string]any{}
		for key, value := range mixed {
			fields[fmt.Sprint(key)] = value
		}
		return fields
	}
	fields, _ := n.value.(map[string]any)
	return fields
}

func (n node) keys() []string { return slices.Sorted(maps.Keys(n.fields())) }

func (n node) with(value any) node {
	n.value = value
	return n
}

// get returns the value at path, following references. Its value is nil if there is none.
func (n node) get(path ...string) node {
	for _, key := range path {
		n = n.with(n.fields()[key]).follow()
	}
	return n
}

func (n node) items() (items []node) {
	list, _ := n.value.([]any)
	for _, item := range list {
		items = append(items, n.with(item).follow())
	}
	return items
}

func (n node) text() string {
	text, _ := n.value.(string)
	return text
}

func (n node) follow() node {
	budget := maxReferences
	return n.followWithin(&budget)
}

var inPointer = strings.NewReplacer("~1", "/", "~0", "~")

func (n node) followWithin(budget *int) node {
	target, ok := n.fields()["$ref"].(string)
	if !ok {
		return n
	}
	if *budget--; *budget < 0 {
		return node{err: fmt.Errorf("the reference %q leads in a circle", target)}
	}
	file, pointer, _ := strings.Cut(target, "#")
	switch {
	case strings.Contains(file, "://"):
		return node{err: errors.New("a reference is a URL, and only files are read")}
	case file == "":
		file = n.file
	case !filepath.IsAbs(file):
		file = filepath.Join(filepath.Dir(n.file), filepath.FromSlash(unescaped(file)))
	}
	n = n.open(file)
	for _, token := range strings.Split(pointer, "/")[1:] {
		token = inPointer.Replace(unescaped(token))
		list, _ := n.value.([]any)
		if i, err := strconv.Atoi(token); err == nil && i >= 0 && i < len(list) {
			n = n.with(list[i]).followWithin(budget)
		} else {
			n = n.with(n.fields()[token]).followWithin(budget)
		}
	}
	if n.err == nil && n.value == nil {
		n.err = fmt.Errorf("the reference %q leads nowhere", target)
	}
	return n.followWithin(budget)
}

func unescaped(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}
