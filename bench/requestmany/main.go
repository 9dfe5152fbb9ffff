// Command requestmany measures gathers, discovery and bulk streams beside
// Orbit's natsext and raw NATS. The server and the responders have processes of their own.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"iter"
	"log"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/synadia-io/orbit.go/natsext"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

const (
	callers = 32
	stall   = 100 * time.Millisecond
)

func main() {
	child.Main(map[string]child.Role{"responders": respond})
	rounds := flag.Int("rounds", 5, "rounds for each contender")
	each := flag.Duration("time", 500*time.Millisecond, "length of one round")
	flag.Parse()
	if err := run(*rounds, *each); err != nil {
		log.Fatal(err)
	}
}

func run(rounds int, each time.Duration) error {
	server, err := child.Start("server")
	if err != nil {
		return err
	}
	defer server.Stop()
	others, err := child.Start("responders", server.Ready)
	if err != nil {
		return err
	}
	defer others.Stop()
	ctx := context.Background()
	host, many, err := start(server.Ready, "caller")
	if err != nil {
		return err
	}
	defer func() { _ = host.Stop(ctx) }()
	// A connection of its own, since one that has made a plain request gets each of natsext's replies twice.
	conn, err := nats.Connect(server.Ready)
	if err != nil {
		return err
	}
	defer conn.Close()

	orbit := func(opt natsext.RequestManyOpt) func() error {
		return func() error {
			replies, err := natsext.RequestMany(ctx, conn, plainSubject, encode(question{1}), opt)
			if err != nil {
				return err
			}
			return fromAll(replies, decodeAnswer)
		}
	}
	request := func() error {
		return fromAll(many.Request(ctx, plainSubject, encode(question{1}), requestmany.MaxMessages(responders)), decodeAnswer)
	}
	gather := func() error {
		return fromAll(requestmany.Gather(ctx, many, ask, question{1}), func(a requestmany.Answer[answer]) answer { return a.Value })
	}
	load := func(name string, callers int, work func() error) measure.Contender {
		return measure.Contender{Name: name, Run: func() (measure.Sample, error) {
			return measure.Load(callers, each, func(int) error { return work() })
		}}
	}
	// A cold gather has yet to read the directory. Starting its host is not timed.
	cold := measure.Contender{Name: "Gather, a host's first", Run: func() (measure.Sample, error) {
		host, many, err := start(server.Ready, "cold")
		if err != nil {
			return measure.Sample{}, err
		}
		defer host.Conn().Close()
		began := time.Now()
		err = fromAll(requestmany.Gather(ctx, many, ask, question{1}), func(a requestmany.Answer[answer]) answer { return a.Value })
		took := time.Since(began)
		return measure.Sample{Rate: 1 / took.Seconds(), P50: took}, errors.Join(err, host.Stop(ctx))
	}}

	for _, table := range []struct {
		title      string
		contenders []measure.Contender
	}{
		{fmt.Sprintf("%d callers gather from %d responders (target: 2x)", callers, responders), []measure.Contender{
			load("natsext, MaxMessages", callers, orbit(natsext.RequestManyMaxMessages(responders))),
			load("Request, MaxMessages", callers, request),
			load("Gather", callers, gather),
		}},
		{"One caller finds an unknown number of responders (target: 20x)", []measure.Contender{
			load("natsext, 100 ms stall", 1, orbit(natsext.RequestManyStall(stall))),
			load("Gather", 1, gather),
			cold,
		}},
		{"Bulk bytes in chunks of 512 KiB, MiB a second (target: 0.8x)", []measure.Contender{
			bulk("raw publish and subscribe", each, func() (int, error) { return rawBulk(conn) }),
			bulk("stream", each, func() (int, error) { return streamBulk(ctx, many) }),
		}},
	} {
		results, err := measure.Compare(rounds, table.contenders...)
		if err != nil {
			return err
		}
		measure.Print(table.title, results)
	}
	return nil
}

// fromAll checks that each responder gave the right answer, once.
func fromAll[T any](replies iter.Seq2[T, error], read func(T) answer) error {
	seen, count := 0, 0
	for reply, err := range replies {
		if err != nil {
			return err
		}
		if a := read(reply); a.N == 2 {
			seen |= 1 << a.From
		}
		count++
	}
	if count != responders || seen != 1<<responders-1 {
		return fmt.Errorf("%d replies, from responders %b", count, seen)
	}
	return nil
}
