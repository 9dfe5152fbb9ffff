package asyncapi

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/patchbay-go/patchbay/core/driver"
)

// contract is the operations that a file has a service receive.
type contract []operation

type operation struct {
	name           string // as errors show it
	subject, queue string // the subject has * for a parameter, or anyText if that is only a part of a token
	spelled        string // an address with no parameter, since a subject can hold slashes too
	replies        bool
	messages       []constants
	pattern, kind  string // from extensions; may be ""
}

// constants are the fields to which a message's schema gives one value.
type constants map[string]any

// How closely an operation describes an endpoint, before counting fields that agree.
const (
	unrelated = iota
	// overlapping is an endpoint that also takes messages which the operation
	// does not describe. It serves the operation, but does not get its queue
	// group: a listener on > would take the events of the group's workers.
	overlapping
	within
	alike
	fieldAgrees

	byPattern = 1 << 20
)

func (op operation) closeness(e endpoint, message constants) int {
	switch {
	case op.replies && !e.replies() || op.kind != "" && op.kind != e.kind:
		return unrelated
	case op.pattern != "" && op.pattern == e.pattern:
		return byPattern
	case op.pattern != "":
		return unrelated
	}
	closeness := compareSubjects(op.subject, e.subject)
	if op.spelled == e.subject {
		closeness = alike
	}
	agreed := 0
	for _, f := range e.fields {
		if value, fixed := message[f.Key]; fixed {
			if !allows(f, value) {
				return unrelated
			}
			agreed++
		}
	}
	if closeness > overlapping {
		closeness += agreed * fieldAgrees
	}
	return closeness
}

func compareSubjects(described, served string) int {
	ours, theirs := strings.Split(served, "."), strings.Split(described, ".")
	closeness := alike
	for i := range max(len(ours), len(theirs)) {
		if i == len(ours) || i == len(theirs) {
			return unrelated
		}
		switch our, their := ours[i], theirs[i]; {
		case our == ">" && i == len(theirs)-1 && (their == "*" || their == ">"):
			return closeness // an address has no other way to say >
		case our == ">":
			return overlapping
		case their == ">":
			return min(closeness, within)
		case our == their:
		case strings.Contains(their, anyText) && our == "*": // no route could be closer
		case their == "*" || fitsToken(their, our):
			closeness = min(closeness, within)
		case our == "*":
			closeness = overlapping
		default:
			return unrelated
		}
	}
	return closeness
}

const anyText = "{}"

// fitsToken reports whether a subject's token fits one of an address, such as order-{}.
func fitsToken(described, token string) bool {
	expression := strings.ReplaceAll(regexp.QuoteMeta(described), regexp.QuoteMeta(anyText), ".+")
	fits, _ := regexp.MatchString("^"+expression+"$", token) // it fails only for text that is not UTF-8
	return fits
}

// allows asks the host's own matcher whether a pattern's field fits a value.
func allows(f driver.Field, value any) bool {
	want := string(f.Value)
	if f.Value == nil {
		want = "/" + f.Regexp + "/"
	}
	var matcher driver.Matcher[bool]
	body, err := json.Marshal(object{"field": value})
	if err != nil || matcher.Add("topic:t,field:"+want, true) != nil {
		return false
	}
	_, fits := matcher.Best("t", body)
	return fits
}

// queueFor returns the queue group of the operations that describe e most closely, or "".
func (c contract) queueFor(e endpoint) (string, error) {
	best, byQueue := within, map[string]string{}
	fallback := false // e takes what the operations' own routes leave
	for _, op := range c {
		for _, message := range op.messages {
			closeness := op.closeness(e, message)
			if closeness > best {
				best, fallback = closeness, false
				clear(byQueue)
			}
			if closeness == best && op.queue != "" {
				byQueue[op.queue] = op.name
				fallback = fallback || len(message) > 0 && best < fieldAgrees
			}
		}
	}
	queues := slices.Sorted(maps.Keys(byQueue))
	switch {
	case len(queues) == 1:
		return queues[0], nil
	case len(queues) == 0 || fallback || byQueue[e.queue] != "":
		return "", nil
	}
	return "", fmt.Errorf("%s has queue %q and %s has queue %q; tell them apart with %s, or give the route one of the queues",
		byQueue[queues[0]], queues[0], byQueue[queues[1]], queues[1], extensionPattern)
}

// check says what keeps the endpoints from serving each of the operation's messages.
func (op operation) check(endpoints []endpoint) error {
	for _, message := range op.messages {
		serving := slices.DeleteFunc(slices.Clone(endpoints), func(e endpoint) bool { return op.closeness(e, message) == unrelated })
		if len(serving) == 0 {
			return fmt.Errorf("%s has no route: nothing takes %s", op.name, op.wanted(message))
		}
		if op.queue != "" && !slices.ContainsFunc(serving, func(e endpoint) bool { return e.queue == op.queue }) {
			return fmt.Errorf("%s has queue %q, but the %s %s is not in that group", op.name, op.queue, serving[0].kind, serving[0])
		}
	}
	return nil
}

// wanted is a pattern that would serve a message.
func (op operation) wanted(message constants) string {
	if op.pattern != "" {
		return op.pattern
	}
	tokens := strings.Split(op.subject, ".")
	for i, token := range tokens {
		if strings.Contains(token, anyText) {
			tokens[i] = "*"
		}
	}
	pattern := "topic:" + strings.Join(tokens, ".")
	for _, key := range slices.Sorted(maps.Keys(message)) {
		pattern += fmt.Sprintf(",%s:%v", key, message[key])
	}
	return pattern
}
