package asyncapi

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/patchbay-go/patchbay/core/driver"
)

// readContract returns the operations that a file has a service receive, or all that is wrong with it.
func readContract(path, service string) (contract, error) {
	root := node{files: map[string]any{}}.open(path)
	if root.err != nil {
		return nil, root.err
	}
	return contractOf(root, service)
}

func contractOf(root node, service string) (contract, error) {
	r := reading{file: root.file, service: service}
	version := root.get("asyncapi").value
	switch major, _, _ := strings.Cut(fmt.Sprint(version), "."); {
	case major == "2":
		r.version2(root)
	case major == "3":
		r.version3(root)
	case version == nil:
		return nil, fmt.Errorf(`%s is not an AsyncAPI document: it has no "asyncapi" key`, root.file)
	default:
		return nil, fmt.Errorf("%s is AsyncAPI %v, and only 2 and 3 are read", root.file, version)
	}
	return r.contract, errors.Join(r.errs...)
}

type reading struct {
	file, service string
	contract      contract
	errs          []error
}

// fail notes err, unless it is nil, and reports whether it was.
func (r *reading) fail(where string, err error) bool {
	if err != nil {
		r.errs = append(r.errs, fmt.Errorf("%s: %s: %w", r.file, where, err))
	}
	return err != nil
}

// each visits the fields of an object that may be absent.
func (r *reading) each(root node, section string, visit func(key, where string, value node)) {
	all := root.get(section)
	if r.fail(section, notAnObject(all)) {
		return
	}
	for _, key := range all.keys() {
		where := fmt.Sprintf("%s %q", strings.TrimSuffix(section, "s"), key)
		if value := all.get(key); !r.fail(where, notAnObject(value)) {
			visit(key, where, value)
		}
	}
}

func notAnObject(n node) error {
	if n.err == nil && n.value != nil && n.fields() == nil {
		return errors.New("it must be an object")
	}
	return n.err
}

func (r *reading) version2(root node) {
	r.each(root, "channels", func(address, where string, channel node) {
		r.fail(where, checkChannel(channel))
		for _, verb := range []string{"publish", "subscribe"} {
			source := channel.get(verb)
			op := operation{name: verb + " on " + where}
			op.setAddress(address)
			if id := source.get("operationId").text(); id != "" {
				op.name = fmt.Sprintf("operation %q", id)
			}
			if r.fail(op.name, notAnObject(source)) || source.value == nil {
				continue
			}
			// A trait wins over its operation in version 2.
			var err error
			if op.queue, err = queueIn(append([]node{source}, source.get("traits").items()...)); r.fail(op.name, err) {
				continue
			}
			// "publish" is what others do, so the service receives. Many files have the
			// verbs the other way round, and only a receiver can have a queue group.
			if verb == "publish" || op.queue != "" {
				messages := source.get("message", "oneOf").items()
				if messages == nil {
					messages = []node{source.get("message")}
				}
				r.add(op, source, messages)
			}
		}
	})
}

func (r *reading) version3(root node) {
	r.each(root, "channels", func(_, where string, channel node) {
		r.fail(where, checkChannel(channel))
		if channel.get("publish").value != nil || channel.get("subscribe").value != nil {
			r.fail(where, errors.New("publish and subscribe belong to AsyncAPI 2; version 3 has operations"))
		}
	})
	r.each(root, "operations", func(_, where string, source node) {
		op, channel := operation{name: where, replies: source.fields()["reply"] != nil}, source.get("channel")
		var err error
		// An operation wins over its traits in version 3.
		if op.queue, err = queueIn(append(source.get("traits").items(), source)); r.fail(where, cmp.Or(err, channel.err)) {
			return
		}
		if op.subject = channel.get(extensionSubject).text(); op.subject == "" {
			op.setAddress(channel.get("address").text())
		}
		switch action := source.get("action").text(); {
		case action != "send" && action != "receive":
			r.fail(where, errors.New("its action must be send or receive"))
		case channel.value == nil:
			r.fail(where, errors.New("it has no channel"))
		case action == "send":
		case op.subject == "" && op.queue != "":
			r.fail(where, errors.New("it has a queue, but its channel has no address"))
		case op.subject != "": // no address means one that is made at run time, such as an inbox
			messages := source.get("messages").items()
			if messages == nil {
				for _, key := range channel.get("messages").keys() {
					messages = append(messages, channel.get("messages", key))
				}
			}
			r.add(op, source, messages)
		}
	})
}

func (r *reading) add(op operation, source node, messages []node) {
	if service := source.get(extensionService).text(); service != "" && service != r.service {
		return
	}
	if op.kind, op.pattern = source.get(extensionKind).text(), source.get(extensionPattern).text(); op.pattern != "" {
		var err error
		if op.pattern, _, err = driver.ParsePattern(op.pattern); r.fail(op.name, err) {
			return
		}
	}
	for _, message := range messages {
		payload := message.get("payload")
		if payload.get("schemaFormat").value != nil {
			payload = payload.get("schema")
		}
		op.messages = append(op.messages, constantsOf(payload))
	}
	if len(op.messages) == 0 {
		op.messages = []constants{nil}
	}
	r.contract = append(r.contract, op)
}

var parameter = regexp.MustCompile(`\{[^{}]*\}`)

// setAddress reads a channel's address as a subject. Slashes stand for dots, as in AsyncAPI's own NATS templates.
func (op *operation) setAddress(address string) {
	address = parameter.ReplaceAllString(address, anyText)
	tokens := strings.Split(strings.ReplaceAll(strings.Trim(address, "/"), "/", "."), ".")
	for i, token := range tokens {
		if token == anyText {
			tokens[i] = "*"
		}
	}
	if op.subject = strings.Join(tokens, "."); !strings.Contains(address, anyText) {
		op.spelled = address
	}
}

// constantsOf finds the fields that a payload's schema allows one value for.
func constantsOf(payload node) constants {
	found := constants{}
	const maxParts = 64 // allOf can lead in a circle
	parts := []node{payload}
	for i := 0; i < min(len(parts), maxParts); i++ {
		parts = append(parts, parts[i].get("allOf").items()...)
		for _, key := range parts[i].get("properties").keys() {
			property := parts[i].get("properties", key)
			if value := property.get("const").value; value != nil {
				found[key] = value
			} else if choices := property.get("enum").items(); len(choices) == 1 {
				found[key] = choices[0].value
			}
		}
	}
	delete(found, "topic")
	return found
}

// checkChannel refuses a queue where it would have no effect.
func checkChannel(channel node) error {
	binding := channel.get("bindings", "nats")
	if binding.get("queue").value != nil {
		return errors.New("a queue belongs in the NATS binding of an operation, not of a channel")
	}
	return checkBinding(binding)
}

func checkBinding(binding node) error {
	if err := notAnObject(binding); err != nil {
		return fmt.Errorf("the NATS binding: %w", err)
	}
	if version := binding.get("bindingVersion").value; version != nil && version != bindingVersion && version != "latest" {
		return fmt.Errorf("bindingVersion %q of the NATS binding is unknown; use %s", fmt.Sprint(version), bindingVersion)
	}
	for _, key := range binding.keys() {
		if !slices.Contains([]string{"queue", "bindingVersion"}, key) && !strings.HasPrefix(key, "x-") {
			return fmt.Errorf("the NATS binding has the unknown key %q; it takes queue and bindingVersion", key)
		}
	}
	return nil
}

// queueIn returns the last queue that an operation and its traits name.
func queueIn(layers []node) (queue string, _ error) {
	for _, layer := range layers {
		binding := layer.get("bindings", "nats")
		if err := checkBinding(binding); err != nil {
			return "", err
		}
		given := binding.get("queue")
		if given.value == nil && given.err == nil {
			continue
		}
		switch queue = given.text(); {
		case len(queue) > driver.MaxQueueName:
			return "", fmt.Errorf("the queue %.40q… has %d characters, and the limit is %d", queue, len(queue), driver.MaxQueueName)
		case queue == "":
			return "", cmp.Or(given.err, errors.New("the queue must be text, and not empty"))
		case strings.ContainsFunc(queue, unicode.IsSpace):
			return "", fmt.Errorf("the queue %q cannot hold white space", queue)
		}
	}
	return queue, nil
}
