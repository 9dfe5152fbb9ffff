package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/wildcard"
)

// route is a listed Route, ready to serve.
type route struct {
	Route
	actTimeout time.Duration
	approval   *approval // of the listed pattern, for a request that the table has no action for

	topic     []string                // its parts, which may be {name}
	rest      string                  // of the pattern, after the topic; "" or starting with a comma
	listed    map[string]driver.Field // by folded key, without the topic
	names     []string                // of the path's values
	free      map[string]bool         // folded keys that may lead to another action
	templated bool                    // the topic has a {name}

	catalog    atomic.Pointer[catalog]
	refreshing sync.Mutex
}

var pathName = regexp.MustCompile(`\{([^{}.$]+)(\.\.\.)?\}`)

func newRoute(cfg Route, timeout time.Duration) (*route, error) {
	cfg.Method = strings.ToUpper(cmp.Or(cfg.Method, http.MethodPost))
	canonical, fields, err := driver.ParsePattern(cfg.Pattern)
	if err != nil && strings.Contains(cfg.Pattern, ":{") {
		err = errors.New("a field cannot be a {name}: path values join the message under their own names")
	}
	if err := errors.Join(cfg.check(), err); err != nil {
		return nil, err
	}
	cfg.Pattern = canonical
	rt := &route{Route: cfg, actTimeout: cmp.Or(cfg.Timeout, timeout), topic: strings.Split(topicOf(fields), "."), listed: map[string]driver.Field{}, free: map[string]bool{}}
	for _, f := range fields[1:] {
		if f.Value == nil {
			return nil, fmt.Errorf("field %q: an act cannot hold a regular expression", f.Key)
		}
		rt.listed[driver.FoldKey(f.Key)] = f
		rt.rest += "," + string(quote(f.Key)) + ":" + string(f.Value)
	}
	for _, match := range pathName.FindAllStringSubmatch(cfg.Path, -1) {
		key := driver.FoldKey(match[1])
		if _, taken := rt.listed[key]; taken || key == "topic" || rt.free[key] {
			return nil, fmt.Errorf("%s is already a field of the pattern or of the path", match[0])
		}
		rt.names, rt.free[key] = append(rt.names, match[1]), true
	}
	for _, key := range cfg.Steer {
		rt.free[driver.FoldKey(key)] = true
	}
	rt.approval = rt.approve(rt.Pattern)
	return rt, rt.checkTopic()
}

func (rt *route) checkTopic() error {
	for i, part := range rt.topic {
		name, isName := nameIn(part)
		switch {
		case part == "*" || part == ">":
			return errors.New("an act's topic cannot hold a wildcard: use a {name} of the path")
		case isName && i == 0:
			return errors.New("the topic's first part cannot come from the path: clients could reach any service")
		case isName && !slices.Contains(rt.names, name):
			return fmt.Errorf("the topic has %s, and the path does not", part)
		case !isName && strings.ContainsAny(part, "{}"):
			return errors.New("a {name} must be a whole part of the topic, between dots")
		}
		rt.templated = rt.templated || isName
	}
	return nil
}

func nameIn(part string) (string, bool) {
	return strings.Trim(part, "{}"), strings.HasPrefix(part, "{") && strings.HasSuffix(part, "}")
}

func topicOf(fields []driver.Field) string {
	var topic string
	_ = json.Unmarshal(fields[0].Value, &topic) // the host wrote it
	return topic
}

// maxTopicPart bounds a path value in a topic, in bytes.
const maxTopicPart = 128

// act returns the pattern for a request.
func (rt *route) act(r *http.Request) (string, error) {
	if !rt.templated {
		return rt.Pattern, nil
	}
	parts := slices.Clone(rt.topic)
	for i, part := range parts {
		name, isName := nameIn(part)
		if !isName {
			continue
		}
		parts[i] = r.PathValue(name)
		if parts[i] == "" || len(parts[i]) > maxTopicPart || strings.ContainsFunc(parts[i], notInTopic) {
			return "", badField(name, "must have 1 to 128 bytes, and no dot, *, > or white space")
		}
	}
	return "topic:" + string(quote(strings.Join(parts, "."))) + rt.rest, nil
}

func notInTopic(r rune) bool {
	return r == '.' || r == '*' || r == '>' || unicode.IsSpace(r) || unicode.IsControl(r)
}

// filter is the route's topic with a wildcard for each path value.
func (rt *route) filter() string {
	parts := slices.Clone(rt.topic)
	for i, part := range parts {
		if _, isName := nameIn(part); isName {
			parts[i] = "*"
		}
	}
	return strings.Join(parts, ".")
}

func (rt *route) unchecked() bool { return rt.free["*"] }

// takesCmd is false if a cmd from the client would choose the operation.
func (rt *route) takesCmd() bool {
	_, listed := rt.listed["cmd"]
	return listed || rt.free["cmd"] || rt.unchecked()
}

// allows reports whether a request may end at the action with these fields.
func (rt *route) allows(fields []driver.Field) bool {
	steered, shared := false, 0
	for _, f := range fields[1:] {
		key := driver.FoldKey(f.Key)
		if want, listed := rt.listed[key]; !listed {
			steered = steered || !rt.free[key]
		} else if bytes.Equal(f.Value, want.Value) {
			shared++
		}
	}
	_, hasCmd := rt.listed["cmd"]
	specialCase := hasCmd && shared == len(rt.listed)
	return !steered || rt.unchecked() || specialCase && !rt.Exact && len(rt.Steer) == 0
}

// fits reports whether some message of this route fits a pattern, and whether all do.
func (rt *route) fits(fields []driver.Field) (some, all bool) {
	if !wildcard.Overlap(rt.filter(), topicOf(fields)) {
		return false, false
	}
	all = true
	for _, f := range fields[1:] {
		want, listed := rt.listed[driver.FoldKey(f.Key)]
		var text string
		switch {
		case !listed:
			all = false
		case bytes.Equal(f.Value, want.Value):
		case f.Value != nil || json.Unmarshal(want.Value, &text) != nil || !regexp.MustCompile(f.Regexp).MatchString(text):
			return false, false
		}
	}
	return true, all
}
