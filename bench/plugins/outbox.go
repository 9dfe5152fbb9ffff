package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wmnats "github.com/ThreeDotsLabs/watermill-nats/v2/pkg/nats"
	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/embedded"
	"github.com/patchbay-go/patchbay/plugins/outbox"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

var payload = item{SKU: strings.Repeat("x", 180), Cents: 950}

func postgres() *sql.DB {
	address := os.Getenv("PATCHBAY_POSTGRES")
	if address == "" {
		check(errors.New("PATCHBAY_POSTGRES is not set; run this under .ci/postgres"))
	}
	return must(sql.Open("pgx", address))
}

// newName names one turn's subject, stream and tables.
func newName() string { return "b" + strings.ToLower(nuid.Next()) }

func newBox(nc *nats.Conn, db *sql.DB, name string) (*core.Host, *outbox.Box) {
	host := newHost(nc)
	must(streaming.New(host, streaming.Config{}))
	cfg := outbox.Config{DB: db, Dialect: outbox.Postgres, Prefix: name + "_"}
	must(db.Exec(must(cfg.Schema())))
	return host, must(outbox.New(host, cfg))
}

func relayingToEmbedded(dir string) {
	server := must(embedded.Start(ctx, "bench", embedded.Config{StoreDir: core.Path(dir)}, quiet))
	relaying("the embedded server, which syncs each write", func() *nats.Conn { return must(server.Connect(ctx)) })
	check(server.Stop(ctx))
}

// A forwarder writes events within a transaction, and moves them to a stream between start and stop.
type forwarding struct {
	write       func(tx *sql.Tx, n int) error
	start, stop func()
}

// relaying times the way of a committed backlog from PostgreSQL into a stream.
func relaying(server string, connect func() *nats.Conn) {
	db, js := postgres(), must(jetstream.New(connect()))
	defer db.Close()
	contender := func(title string, prepare func(nc *nats.Conn, name string) forwarding) measure.Contender {
		return measure.Contender{Name: title, Run: func() (measure.Sample, error) {
			name, nc := newName(), connect()
			defer nc.Close()
			stream := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{name}, AllowAtomicPublish: true}))
			f, tx := prepare(nc, name), must(db.Begin())
			for n := range *events {
				check(f.write(tx, n))
			}
			check(tx.Commit())
			start := time.Now()
			f.start()
			defer f.stop()
			for must(stream.Info(ctx)).State.Msgs < uint64(*events) {
				time.Sleep(5 * time.Millisecond)
			}
			return measure.Sample{Rate: float64(*events) / time.Since(start).Seconds()}, nil
		}}
	}
	patchbay := func(key func(n int) string) func(*nats.Conn, string) forwarding {
		return func(nc *nats.Conn, name string) forwarding {
			host, box := newBox(nc, db, name)
			event := streaming.Define[item](name)
			return forwarding{
				write: func(tx *sql.Tx, n int) error { return outbox.Publish(ctx, box, tx, event, payload, outbox.Key(key(n))) },
				start: func() { check(host.Start(ctx)) }, stop: func() { check(host.Stop(ctx)) },
			}
		}
	}
	measure.Print(fmt.Sprintf("Outbox, %d events of 200 B from PostgreSQL to %s", *events, server), must(measure.Compare(*rounds,
		contender("Watermill's forwarder", func(nc *nats.Conn, name string) forwarding { return mill(nc, db, name) }),
		contender("Patchbay, no key", patchbay(func(int) string { return "" })),
		contender("Patchbay, 100 keys", patchbay(func(n int) string { return strconv.Itoa(n % 100) })),
	)))
}

// mill reads as many rows at once as Patchbay does, and polls as often.
func mill(nc *nats.Conn, db *sql.DB, name string) forwarding {
	log, schema := watermill.NopLogger{}, wmsql.DefaultPostgreSQLSchema{SubscribeBatchSize: 1000}
	in := must(wmsql.NewSubscriber(wmsql.BeginnerFromStdSQL(db), wmsql.SubscriberConfig{
		SchemaAdapter: schema, OffsetsAdapter: wmsql.DefaultPostgreSQLOffsetsAdapter{}, PollInterval: 20 * time.Millisecond,
	}, log))
	check(in.SubscribeInitialize(name))
	out := must(wmnats.NewPublisherWithNatsConn(nc, wmnats.PublisherPublishConfig{
		Marshaler: &wmnats.NATSMarshaler{}, SubjectCalculator: wmnats.DefaultSubjectCalculator, JetStream: wmnats.JetStreamConfig{TrackMsgId: true},
	}, log))
	f := must(forwarder.NewForwarder(in, out, log, forwarder.Config{ForwarderTopic: name}))
	return forwarding{
		write: func(tx *sql.Tx, _ int) error {
			rows := must(wmsql.NewPublisher(wmsql.TxFromStdSQL(tx), wmsql.PublisherConfig{SchemaAdapter: schema}, log))
			return forwarder.NewPublisher(rows, forwarder.PublisherConfig{ForwarderTopic: name}).
				Publish(name, message.NewMessage(watermill.NewUUID(), must(json.Marshal(payload))))
		},
		start: func() { go func() { check(f.Run(ctx)) }() }, stop: func() { check(f.Close()) },
	}
}

// latency times single events on an idle host, from the end of the commit to the start of the handler.
func latency(connect func() *nats.Conn) {
	db, name, handled := postgres(), newName(), make(chan time.Time, 1)
	defer db.Close()
	host, box := newBox(connect(), db, name)
	event := streaming.Define[item](name)
	must(outbox.On(box, event, func(context.Context, *sql.Tx, item) error { handled <- time.Now(); return nil }))
	check(host.Start(ctx))
	fmt.Println("\nOutbox, idle, from commit to handler")
	for _, open := range []time.Duration{0, 100 * time.Millisecond} {
		var times []time.Duration
		for range 21 {
			time.Sleep(50*time.Millisecond + rand.N(20*time.Millisecond))
			check(box.InTx(ctx, func(tx *sql.Tx) error {
				defer time.Sleep(open + rand.N(open/4+1))
				return outbox.Publish(ctx, box, tx, event, payload)
			}))
			committed := time.Now()
			times = append(times, (<-handled).Sub(committed).Round(10*time.Microsecond))
		}
		slices.Sort(times)
		fmt.Printf("  commit %s after Publish: median %s, longest %s\n", open, times[len(times)/2], times[len(times)-1])
	}
	check(host.Stop(ctx))
}
