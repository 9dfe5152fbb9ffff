package asyncapi

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
)

// Keys in the metadata of a consumer that the streaming plugin has made.
const (
	consumerGroup = "patchbay.group"
	consumerKind  = "patchbay.kind"
)

// listTime bounds each request to JetStream, which stays silent if permissions deny it.
const listTime = 3 * time.Second

// durables lists durable subscriptions by their JetStream consumers, because
// their routes are local and so not in discovery.
func durables(ctx context.Context, h *core.Host) (found []endpoint, _ error) {
	js, err := jetStreamOf(h)
	if err != nil {
		return nil, err
	}
	var names []string
	streams := js.ListStreams(ctx)
	for stream := range streams.Info() {
		if stream.State.Consumers > 0 {
			names = append(names, stream.Config.Name)
		}
	}
	for _, absent := range []error{nats.ErrNoResponders, jetstream.ErrJetStreamNotEnabled, jetstream.ErrJetStreamNotEnabledForAccount} {
		if errors.Is(streams.Err(), absent) {
			return nil, nil
		}
	}
	errs := []error{streams.Err()}
	for _, name := range names {
		stream, err := js.Stream(ctx, name)
		if err == nil {
			consumers := stream.ListConsumers(ctx)
			for consumer := range consumers.Info() {
				found = appendDurable(found, consumer.Config)
			}
			err = consumers.Err()
		}
		errs = append(errs, err)
	}
	return found, errors.Join(errs...)
}

func jetStreamOf(h *core.Host) (jetstream.JetStream, error) {
	where, _ := core.Decoration[connect.JetStream](h)
	timeout := jetstream.WithDefaultTimeout(listTime)
	if where.Domain != "" {
		return jetstream.NewWithDomain(h.Conn(), where.Domain, timeout)
	}
	return jetstream.NewWithAPIPrefix(h.Conn(), cmp.Or(where.APIPrefix, jetstream.DefaultAPIPrefix), timeout)
}

func appendDurable(found []endpoint, consumer jetstream.ConsumerConfig) []endpoint {
	e := endpoint{kind: kindDurable, subject: consumer.FilterSubject, queue: consumer.Metadata[consumerGroup], binary: true}
	if e.queue == "" || e.subject == "" || e.subject[0] == '$' { // a subject of the plugin's own, such as for replays
		return found
	}
	if consumer.Metadata[consumerKind] == "fan-out" {
		e.queue = ""
	}
	return append(found, e)
}
