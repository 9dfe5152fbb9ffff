// Command tap measures what a tap costs a remote act. Each mode has a server and
// a service in processes of their own. The callers and the tap's client share this one.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/tap"
)

// payload takes 25 bytes as JSON.
type payload struct {
	Text string `json:"text"`
}

var (
	echo    = core.Define[payload, payload]("topic:bench,cmd:echo")
	message = payload{Text: "fourteen bytes"}
)

var modes = []struct {
	name   string
	filter *tap.Filter
}{
	{"nobody taps", nil},
	{"a tap on another topic", &tap.Filter{Pattern: "topic:other"}},
	{"a tap on everything", &tap.Filter{}},
	{"a tap on everything, with bodies", &tap.Filter{Bodies: true}},
}

func main() {
	child.Main(map[string]child.Role{"service": service})
	rounds := flag.Int("rounds", 21, "rounds of each mode")
	duration := flag.Duration("time", 200*time.Millisecond, "time of one round")
	callers := flag.Int("callers", 64, "concurrent callers")
	flag.Parse()
	if err := run(*rounds, *callers, *duration); err != nil {
		log.Fatal(err)
	}
}

func run(rounds, callers int, duration time.Duration) error {
	ctx := context.Background()
	var contenders []measure.Contender
	for _, mode := range modes {
		server, err := child.Start("server")
		if err != nil {
			return err
		}
		defer server.Stop()
		process, err := child.Start("service", server.Ready)
		if err != nil {
			return err
		}
		defer process.Stop()
		host, err := start("caller", server.Ready)
		if err != nil {
			return err
		}
		defer host.Stop(ctx) //nolint:errcheck // the figures are in
		if mode.filter != nil {
			session, err := tap.Open(ctx, host, *mode.filter)
			if err != nil {
				return err
			}
			defer session.Close()
			if len(session.Hosts()) != 2 {
				return errors.New("the caller and the service have not both answered the tap")
			}
			go read(ctx, session)
		}
		work := func(int) error {
			_, err := echo.Act(ctx, host, message)
			return err
		}
		if _, err := measure.Load(callers, duration, work); err != nil {
			return err
		}
		contenders = append(contenders, measure.Contender{Name: mode.name, Run: func() (measure.Sample, error) { return measure.Load(callers, duration, work) }})
	}
	results, err := measure.Compare(rounds, contenders...)
	if err == nil {
		measure.Print(fmt.Sprintf("Tap: %d callers, 25 B", callers), results)
	}
	return err
}

func read(ctx context.Context, session *tap.Session) {
	for {
		if _, err := session.Next(ctx); err != nil {
			return
		}
	}
}

func service(args []string) (string, error) {
	host, err := start("service", args[0])
	if err == nil {
		_, err = echo.Add(host, func(_ context.Context, in payload) (payload, error) { return in, nil })
	}
	return "ready", err
}

func start(name, url string) (*core.Host, error) {
	nc, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	host, err := core.New(core.Config{Name: name, Conn: nc, TapBodies: true})
	if err != nil {
		return nil, err
	}
	return host, host.Start(context.Background())
}
