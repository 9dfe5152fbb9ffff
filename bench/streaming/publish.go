package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wmnats "github.com/ThreeDotsLabs/watermill-nats/v2/pkg/nats"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

const publishers = 64

// publishing uses the embedded server, which syncs each write unless it has an interval.
func publishing(dir string, syncInterval time.Duration) {
	server := must(embedded.Start(ctx, "bench", embedded.Config{StoreDir: core.Path(dir), SyncInterval: syncInterval}, quiet))
	defer func() { check(server.Stop(ctx)) }()
	host, streams := newHost(must(server.Connect(ctx)))
	defer func() { check(host.Stop(ctx)) }()
	js := must(jetstream.New(must(server.Connect(ctx))))
	for _, name := range []string{"plain", "ids", "batches", "watermill"} {
		must(js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{name}, AllowAtomicPublish: name == "batches"}))
	}
	mill := must(wmnats.NewPublisherWithNatsConn(must(server.Connect(ctx)), wmnats.PublisherPublishConfig{
		Marshaler: &wmnats.NATSMarshaler{}, SubjectCalculator: wmnats.DefaultSubjectCalculator,
	}, nil))

	value := orderOf(200)
	contender := func(name string, publish func() error) measure.Contender {
		check(publish())
		return measure.Contender{Name: name, Run: func() (measure.Sample, error) {
			return measure.Load(publishers, 2**period, func(int) error { return publish() })
		}}
	}
	title := "64 publishers, 200 B, embedded server that syncs each write"
	if syncInterval > 0 {
		title = "64 publishers, 200 B, embedded server that does not sync"
	}
	measure.Print(title, must(measure.Compare(*rounds,
		contender("jetstream Publish", func() error {
			_, err := js.Publish(ctx, "plain", must(json.Marshal(value)))
			return err
		}),
		contender("jetstream Publish with an ID", func() error {
			_, err := js.Publish(ctx, "ids", must(json.Marshal(value)), jetstream.WithMsgID(nuid.Next()))
			return err
		}),
		measure.Contender{Name: "one caller's atomic batches of 64", Run: func() (measure.Sample, error) {
			sample, err := measure.Load(1, *period, func(int) error { return atomicBatch(js.Conn(), must(json.Marshal(value))) })
			sample.Rate, sample.Allocs = sample.Rate*publishers, sample.Allocs/publishers
			return sample, err
		}},
		contender("Watermill", func() error {
			return mill.Publish("watermill", message.NewMessage(watermill.NewUUID(), must(json.Marshal(value))))
		}),
		contender("Patchbay", func() error {
			_, err := streams.Publish(ctx, "patchbay", value)
			return err
		}),
	)))
}

// atomicBatch shows the most that batches can give: its messages need no gathering.
func atomicBatch(nc *nats.Conn, data []byte) error {
	msg := &nats.Msg{Subject: "batches", Data: data, Header: nats.Header{"Nats-Batch-Id": {nuid.Next()}}}
	for n := 1; n <= publishers; n++ {
		if msg.Header.Set("Nats-Batch-Sequence", strconv.Itoa(n)); n < publishers {
			check(nc.PublishMsg(msg))
		}
	}
	msg.Header.Set("Nats-Batch-Commit", "1")
	reply, err := nc.RequestMsg(msg, 5*time.Second)
	if err == nil && bytes.Contains(reply.Data, []byte(`"error"`)) {
		return fmt.Errorf("the batch is refused: %s", reply.Data)
	}
	return err
}
