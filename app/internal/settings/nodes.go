package settings

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
)

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// visit runs use on a node, within the file's limits.
func (f *File) visit(n *yaml.Node, use func(*yaml.Node)) {
	if f.values > maxValues {
		return
	}
	if f.values += 1 + len(unalias(n).Content) + len(unalias(n).Value)/64; f.values > maxValues || f.depth >= maxDepth {
		f.values = maxValues + 1
		f.failf(n, "", "the file has more than %d values or %d levels, with its aliases expanded", maxValues, maxDepth)
		return
	}
	f.depth++
	use(unalias(n))
	f.depth--
}

// is reports whether n has the wanted kind, and records a problem if not.
// The message leaves the value out, since a misplaced one may be a secret.
func (f *File) is(n *yaml.Node, path string, want yaml.Kind) bool {
	if n.Kind != want {
		names := map[yaml.Kind]string{yaml.MappingNode: "keys and values", yaml.SequenceNode: "a list", yaml.ScalarNode: "a single value"}
		f.failf(n, path, "expected %s, found %s", names[want], names[n.Kind])
	}
	return n.Kind == want
}

type pair struct{ key, value *yaml.Node }

// pairs returns a mapping's entries, followed by those that << merges in.
func (f *File) pairs(n *yaml.Node, path string) (pairs []pair) {
	if !f.is(n, path, yaml.MappingNode) {
		return nil
	}
	seen := map[string]int{}
	var merged []*yaml.Node
	for entry := range slices.Chunk(n.Content, 2) {
		key, value := unalias(entry[0]), entry[1]
		switch {
		case !f.is(key, path, yaml.ScalarNode):
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.ShortTag() == "!!merge":
			merged = append(merged, value)
		case seen[key.Value] > 0:
			f.failf(key, path, "the key %q is already on line %d", key.Value, seen[key.Value])
		default:
			seen[key.Value] = key.Line
			pairs = append(pairs, pair{key, value})
		}
	}
	for _, source := range merged {
		f.visit(source, func(source *yaml.Node) {
			for _, p := range f.pairs(source, path) {
				if seen[p.key.Value] == 0 {
					seen[p.key.Value] = p.key.Line
					pairs = append(pairs, p)
				}
			}
		})
	}
	return pairs
}

// text returns a scalar with its variables expanded.
func (f *File) text(n *yaml.Node, path string) (string, bool) {
	if !f.is(n, path, yaml.ScalarNode) {
		return "", false
	}
	if n.Style&yaml.TaggedStyle != 0 && n.ShortTag() != "!!str" {
		// Else a password such as !abc would silently be empty.
		f.failf(n, path, "YAML tags are not supported: put a value that begins with ! in quotes")
		return "", false
	}
	text, err := expand(n.Value)
	if err != nil {
		f.failf(n, path, "%v", err)
	}
	return text, err == nil
}

// untyped returns a node as the values that encoding/json would give, but with exact integers.
func (f *File) untyped(n *yaml.Node, path string) (value any) {
	f.visit(n, func(n *yaml.Node) {
		switch tag := n.ShortTag(); {
		case n.Kind == yaml.MappingNode:
			object := map[string]any{}
			for _, p := range f.pairs(n, path) {
				object[p.key.Value] = f.untyped(p.value, join(path, p.key.Value))
			}
			value = object
		case n.Kind == yaml.SequenceNode:
			list := make([]any, len(n.Content))
			for i, item := range n.Content {
				list[i] = f.untyped(item, index(path, i))
			}
			value = list
		case tag == "!!null":
		case tag == "!!bool", tag == "!!int", tag == "!!float":
			value = f.literal(n, path)
		default:
			value, _ = f.text(n, path)
		}
	})
	return value
}

func index(path string, i int) string { return fmt.Sprintf("%s.%d", path, i) }
