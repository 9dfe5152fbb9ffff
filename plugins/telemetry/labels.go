package telemetry

import (
	"fmt"
	"hash/maphash"
	"strconv"
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

const (
	patternKey = attribute.Key("patchbay.pattern")
	kindKey    = attribute.Key("patchbay.kind")

	// other replaces a value once there are too many, as in the conventions.
	other = "_OTHER"
	// maxActLabel bounds what a caller's pattern can put into a label.
	maxActLabel = 256
)

// label names a route, or a family of acts, with nothing that changes from call to call.
type label struct{ topic, pattern, group string }

func (l label) attributes() []attribute.KeyValue {
	list := []attribute.KeyValue{
		semconv.MessagingSystemKey.String("nats"), semconv.MessagingDestinationTemplate(l.topic), patternKey.String(l.pattern),
	}
	if l.group != "" {
		list = append(list, semconv.MessagingConsumerGroupName(l.group))
	}
	return list
}

// title is the topic and the pattern's other fields, for a span's name.
func (l label) title() string {
	if rest, ok := strings.CutPrefix(l.pattern, "topic:"+l.topic+","); ok {
		return l.topic + " " + rest
	}
	return l.topic
}

func routeLabel(route *core.Route) label {
	info := route.Info()
	if subject := info.Notes["patchbay.durable.subject"]; subject != "" {
		// The route's own pattern can name the instance.
		return label{topic: subject, pattern: "topic:" + subject, group: info.Notes["patchbay.durable.queue"]}
	}
	l := label{topic: info.Topic, pattern: info.Pattern}
	// A broadcast's group is named after the instance.
	if !info.Broadcast && !info.Local {
		l.group = info.Queue
	}
	return l
}

// subjectOf takes off the prefix under which the streaming plugin routes a stored subject.
func subjectOf(req *core.Request) string {
	if req.Kind == core.KindDurable {
		return strings.TrimPrefix(req.Topic, "natss.")
	}
	return req.Topic
}

// routeSeries is attached to each route. It is filled by the first call,
// because until the route is served another plugin can change its queue group.
type routeSeries struct{ atomic.Pointer[series] }

func (t *Telemetry) seriesOfRoute(route *core.Route) *series {
	slot, _ := core.Attached[*routeSeries](route)
	if slot == nil {
		return t.series(serving, label{topic: other, pattern: other})
	}
	s := slot.Load()
	if s == nil {
		s = t.series(serving, routeLabel(route))
		slot.Store(s)
	}
	return s
}

// actLabels finds the series of an outgoing call. Its cache has a fixed size,
// since an act's pattern may hold values that never repeat.
type actLabels struct {
	topics driver.Matcher[string]
	recent [1024]atomic.Pointer[recentAct]
}

type recentAct struct {
	topic, pattern string
	series         *series
}

var seed = maphash.MakeSeed()

func (t *Telemetry) seriesOfAct(req *core.Request) *series {
	slot := &t.acts.recent[maphash.String(seed, req.Pattern)%uint64(len(t.acts.recent))]
	if known := slot.Load(); known != nil && known.pattern == req.Pattern && known.topic == req.Topic {
		return known.series
	}
	s := t.series(calling, t.acts.label(req))
	if len(req.Pattern) <= 4*maxActLabel {
		slot.Store(&recentAct{req.Topic, req.Pattern, s})
	}
	return s
}

func (a *actLabels) setTopics(topics []string) error {
	for _, topic := range topics {
		if err := a.topics.Add("topic:"+strconv.Quote(topic), topic); err != nil {
			return fmt.Errorf("topics: %w", err)
		}
	}
	return nil
}

// label keeps an act's keys, but of its values only the cmd and the topic's fixed part.
func (a *actLabels) label(req *core.Request) label {
	l := label{topic: a.template(subjectOf(req))}
	l.pattern = "topic:" + l.topic
	if _, fields, err := driver.ParsePattern(req.Pattern); err == nil {
		for _, f := range fields[1:] {
			value := "*"
			if f.Key == "cmd" {
				value = strings.Trim(string(f.Value), `"`)
			}
			l.pattern += "," + f.Key + ":" + value
		}
	}
	if len(l.pattern) > maxActLabel {
		return label{topic: other, pattern: other}
	}
	return label{topic: strings.ToValidUTF8(l.topic, "?"), pattern: strings.ToValidUTF8(l.pattern, "?")}
}

func (a *actLabels) template(topic string) string {
	if listed, ok := a.topics.Best(topic, nil); ok {
		return listed
	}
	if first, _, more := strings.Cut(topic, "."); more {
		return first + ".>"
	}
	return topic
}
