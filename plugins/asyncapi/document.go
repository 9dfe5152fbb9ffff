package asyncapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/schema"
)

const (
	specVersion    = "3.0.0"
	bindingVersion = "0.1.0"
)

// Document is an AsyncAPI 3 document. The same routes always give the same one.
type Document struct {
	AsyncAPI           string         `json:"asyncapi"`
	Info               Info           `json:"info"`
	DefaultContentType string         `json:"defaultContentType"`
	Servers            map[string]any `json:"servers,omitempty"`
	Channels           map[string]any `json:"channels"`
	Operations         map[string]any `json:"operations"`
	Components         Components     `json:"components"`
}

// Info names what a Document describes.
type Info struct {
	Title       string `json:"title"`
	Version     string `json:"version"`
	Description string `json:"description,omitempty"`
}

// Components are the parts of a Document that others refer to.
type Components struct {
	Messages map[string]any `json:"messages,omitempty"`
	Schemas  map[string]any `json:"schemas,omitempty"`
}

// Describe returns the document of a host's own routes. The host needs neither
// the plugin nor a connection.
func Describe(h *core.Host) (Document, error) {
	var endpoints []endpoint
	for _, route := range h.Routes() {
		info := route.Info()
		e, ok := endpointOf(h.Name(), info)
		if !ok {
			continue
		}
		var err error
		if e.in, e.out, err = schema.Of(info); err != nil {
			return Document{}, err
		}
		endpoints = append(endpoints, e)
	}
	cfg := h.Config()
	return build(Info{cfg.Name, cfg.Version, cfg.Description}, endpoints, false), nil
}

// JSON returns the document as indented JSON.
func (d Document) JSON() ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(d)
	return text.Bytes(), err
}

// YAML returns the document as YAML.
func (d Document) YAML() ([]byte, error) {
	asJSON, err := d.JSON()
	if err != nil {
		return nil, err
	}
	// A node keeps the order of keys and the digits of numbers.
	var root yaml.Node
	if err := yaml.Unmarshal(asJSON, &root); err != nil {
		return nil, err
	}
	unstyle(&root)
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(&root); err != nil {
		return nil, err
	}
	err = encoder.Close()
	return text.Bytes(), err
}

// olderBoolean is text that a YAML 1.1 reader would take for a boolean.
var olderBoolean = regexp.MustCompile(`(?i)^(y|n|yes|no|on|off)$`)

func unstyle(n *yaml.Node) {
	if !olderBoolean.MatchString(n.Value) {
		n.Style = 0
	}
	for _, child := range n.Content {
		unstyle(child)
	}
}

func build(info Info, endpoints []endpoint, manyServices bool) Document {
	d := Document{
		AsyncAPI: specVersion, Info: info, DefaultContentType: "application/json", Channels: object{}, Operations: object{},
		Components: Components{Messages: object{}, Schemas: object{}},
	}
	// Of replicas that differ, the one that was listed first stays.
	slices.SortStableFunc(endpoints, func(a, b endpoint) int { return cmp.Compare(a.identity(), b.identity()) })
	endpoints = slices.CompactFunc(endpoints, func(a, b endpoint) bool { return a.identity() == b.identity() })
	uses := map[string]int{}
	for _, e := range endpoints {
		uses[e.name(manyServices)]++
	}
	for _, e := range endpoints {
		id := e.name(manyServices)
		if uses[id] > 1 {
			sum := fnv.New64a()
			_, _ = sum.Write([]byte(e.identity()))
			id = fmt.Sprintf("%s-%x", id, sum.Sum64())
		}
		d.add(id, e)
	}
	return d
}

func (e endpoint) identity() string {
	return strings.Join([]string{e.service, e.subject, e.pattern, e.kind, e.queue}, "\x00")
}

var (
	wildcardWords = strings.NewReplacer("*", "any", ">", "all")
	notInName     = regexp.MustCompile(`[^A-Za-z0-9_]+`)
)

// name is a readable key such as "math_add" or "on_user_any". It has no "." or
// "-", so it cannot equal a key that is made by adding to another.
func (e endpoint) name(withService bool) string {
	var words []string
	if withService {
		words = append(words, e.service)
	}
	if !e.replies() {
		words = append(words, "on")
	}
	words = append(words, wildcardWords.Replace(e.subject))
	for _, f := range e.fields {
		if f.Key == "cmd" {
			words = append(words, string(f.Value)+f.Regexp)
		}
	}
	for _, f := range e.fields {
		if f.Key != "cmd" {
			words = append(words, f.Key, string(f.Value)+f.Regexp)
		}
	}
	return cmp.Or(strings.Trim(notInName.ReplaceAllString(strings.Join(words, " "), "_"), "_"), "route")
}
