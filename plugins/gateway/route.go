package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/patchbay-go/patchbay/core/driver"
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
	bound     []string                // those, and the fields that claims fill
	free      map[string]bool         // folded keys that may lead to another action
	templated bool                    // the topic has a {name}

	source       *source // of a feed
	catalog      atomic.Pointer[catalog]
	refreshing   sync.Mutex
	toldOfHeader atomic.Bool // the log has said that a reply's header was withheld
}

var pathName = regexp.MustCompile(`\{([^{}.$]+)(\.\.\.)?\}`)

func newRoute(cfg Route, timeout time.Duration) (*route, error) {
	text, method := cmp.Or(cfg.Events, cfg.Pattern), http.MethodPost
	if cfg.Durable != "" {
		text = "topic:" + string(quote(cfg.Durable))
	}
	if cfg.isFeed() {
		method, cfg.QueryToken = http.MethodGet, true
	}
	cfg.Method = strings.ToUpper(cmp.Or(cfg.Method, method))
	canonical, fields, err := driver.ParsePattern(text)
	if err != nil && strings.Contains(text, ":{") {
		err = errors.New("a field cannot be a {name}: path values join the message under their own names")
	}
	if err := errors.Join(cfg.check(), err); err != nil {
		return nil, err
	}
	cfg.Pattern = canonical
	rt := &route{Route: cfg, actTimeout: cmp.Or(cfg.Timeout, timeout), topic: strings.Split(topicOf(fields), "."), listed: map[string]driver.Field{}, free: map[string]bool{}}
	for _, f := range fields[1:] {
		if f.Value == nil {
			return nil, fmt.Errorf("field %q: a route cannot hold a regular expression", f.Key)
		}
		rt.listed[driver.FoldKey(f.Key)] = f
		rt.rest += "," + string(quote(f.Key)) + ":" + string(f.Value)
	}
	for _, match := range pathName.FindAllStringSubmatch(cfg.Path, -1) {
		key := driver.FoldKey(match[1])
		if _, taken := rt.listed[key]; taken || rt.free[key] {
			return nil, fmt.Errorf("%s is already a field of the pattern or of the path", match[0])
		}
		rt.names, rt.free[key] = append(rt.names, match[1]), true
	}
	rt.bound = slices.Clone(rt.names)
	for _, field := range slices.Sorted(maps.Keys(cfg.Claims)) {
		key := driver.FoldKey(field)
		switch _, taken := rt.listed[key]; {
		case field == "" || cfg.Claims[field] == "":
			return nil, errors.New("claims: a field's name or its claim is empty")
		case slices.Contains(rt.names, field): // the path has to agree
		case taken || rt.free[key]:
			return nil, fmt.Errorf("claims: %s is already a field of the pattern, or is spelled otherwise in the path or in claims", field)
		default:
			rt.bound, rt.free[key] = append(rt.bound, field), true
		}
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
		case (part == "*" || part == ">") && rt.isFeed() && i == 0:
			return errors.New("a feed's first part cannot be a wildcard")
		case (part == "*" || part == ">") && !rt.isFeed():
			return errors.New("an act's topic cannot hold a wildcard: use a {name} of the path")
		case isName && i == 0:
			return errors.New("the topic's first part cannot come from the path: clients could reach any service")
		case isName && !slices.Contains(rt.bound, name):
			return fmt.Errorf("the topic has %s, and the path does not, nor do claims", part)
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

// topic returns the route's topic with the request's values in it.
func (x *exchange) topic() (string, error) {
	parts := slices.Clone(x.rt.topic)
	for i, part := range parts {
		name, isName := nameIn(part)
		if !isName {
			continue
		}
		parts[i], _ = x.boundValue(name)
		if parts[i] == "" || len(parts[i]) > maxTopicPart || !utf8.ValidString(parts[i]) || strings.ContainsFunc(parts[i], notInTopic) {
			return "", badField(name, "must have 1 to 128 bytes of UTF-8, and no dot, *, > or white space")
		}
	}
	return strings.Join(parts, "."), nil
}

// patternOn returns the route's pattern with another topic.
func (rt *route) patternOn(topic string) string { return "topic:" + string(quote(topic)) + rt.rest }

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
