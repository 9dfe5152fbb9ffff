package asyncapi

import (
	"cmp"
	"reflect"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/schema"
)

// Notes by which other plugins mark their routes.
const (
	noteStream         = "patchbay.stream"
	noteUpload         = "patchbay.upload"
	noteDurableSubject = "patchbay.durable.subject"
	noteDurableQueue   = "patchbay.durable.queue"
)

// Kinds of endpoint, as x-patchbay-kind shows them.
const (
	kindAction    = "action"
	kindStream    = "stream"
	kindUpload    = "upload"
	kindListener  = "listener"
	kindBroadcast = "broadcast"
	kindDurable   = "durable"
	kindMicro     = "micro" // an endpoint of a service that is not a Patchbay host
)

// endpoint is a route as others see it on NATS.
type endpoint struct {
	service, kind  string
	subject, queue string
	pattern, doc   string
	fields         []driver.Field // all but the topic
	binary         bool           // its chunks or stored messages need not be JSON
	in, out        schema.Schema
}

// endpointOf returns false for a route that NATS cannot reach.
func endpointOf(service string, route core.RouteInfo) (endpoint, bool) {
	e := endpoint{service: service, kind: kindAction, subject: route.Topic, queue: route.Queue, pattern: route.Pattern, doc: route.Notes[driver.NoteDoc]}
	switch {
	case route.Notes[noteDurableSubject] != "":
		// Its pattern is the host's own business: a stored message has none of those fields.
		return endpoint{
			service: service, kind: kindDurable, subject: route.Notes[noteDurableSubject], queue: route.Notes[noteDurableQueue],
			binary: route.In == reflect.TypeFor[core.Raw](), doc: e.doc,
		}, true
	case route.Local:
		return e, false
	case route.Broadcast:
		e.kind, e.queue = kindBroadcast, "" // its group is one instance's own
	case route.Listener:
		e.kind = kindListener
	case route.Notes[noteUpload] != "":
		e.kind = kindUpload
	case route.Notes[noteStream] != "":
		e.kind, e.binary = kindStream, route.Notes[noteStream] == "bytes"
	}
	if _, fields, err := driver.ParsePattern(route.Pattern); err == nil {
		e.fields = fields[1:]
	}
	return e, true
}

func (e endpoint) String() string { return cmp.Or(e.pattern, e.subject) }

func (e endpoint) replies() bool {
	return e.kind == kindAction || e.kind == kindStream || e.kind == kindUpload || e.kind == kindMicro
}
