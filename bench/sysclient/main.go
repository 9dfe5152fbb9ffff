// Command sysclient times a query of a three-server cluster: ended by counting
// the servers, and by 300 ms of quiet, as Orbit's system client ends it.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/synadia-io/orbit.go/natsext"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/plugins/sysclient"
)

const servers = 3

func main() {
	child.Main(map[string]child.Role{"member": member})
	rounds := flag.Int("rounds", 5, "rounds for each contender")
	each := flag.Duration("time", time.Second, "length of a round")
	flag.Parse()
	if err := run(*rounds, *each); err != nil {
		log.Fatal(err)
	}
}

// member starts a server of the cluster, given its name and any other's route address.
func member(args []string) (string, error) {
	system := server.NewAccount("SYS")
	opts := &server.Options{
		ServerName: args[0], Host: "127.0.0.1", Port: -1, NoSigs: true,
		Cluster:  server.ClusterOpts{Name: "bench", Host: "127.0.0.1", Port: -1},
		Accounts: []*server.Account{system}, SystemAccount: "SYS", NoAuthUser: "sys",
		Users: []*server.User{{Username: "sys", Account: system}},
	}
	if args[1] != "" {
		opts.Routes = server.RoutesFromStr(args[1])
	}
	s, err := server.NewServer(opts)
	if err != nil {
		return "", err
	}
	s.Start()
	child.AtExit(s.Shutdown)
	if !s.ReadyForConnections(10 * time.Second) {
		return "", errors.New("the server is not ready")
	}
	return fmt.Sprintf("%s nats://%s", s.ClientURL(), s.ClusterAddr()), nil
}

func run(rounds int, each time.Duration) error {
	var url, route string
	for i := range servers {
		p, err := child.Start("member", fmt.Sprint("n", i), route)
		if err != nil {
			return err
		}
		defer p.Stop()
		if _, err := fmt.Sscan(p.Ready, &url, &route); err != nil {
			return err
		}
	}
	nc, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer nc.Close()
	sys := sysclient.NewClient(nc, 0)

	contender := func(name string, query func() (int, error)) measure.Contender {
		return measure.Contender{Name: name, Run: func() (measure.Sample, error) {
			return measure.Load(1, each, func(int) error {
				n, err := query()
				if err == nil && n != servers {
					err = fmt.Errorf("%s heard from %d servers", name, n)
				}
				return err
			})
		}}
	}
	counted := func() (int, error) {
		replies, err := sys.Varz(context.Background(), sysclient.Filter{})
		return len(replies), err
	}
	for start := time.Now(); time.Since(start) < 10*time.Second; time.Sleep(50 * time.Millisecond) {
		if n, _ := counted(); n == servers {
			break
		}
	}
	results, err := measure.Compare(rounds,
		contender("orbit, 300 ms stall", func() (int, error) { return orbit(nc, natsext.RequestManyStall(300*time.Millisecond)) }),
		contender("orbit, told the count", func() (int, error) { return orbit(nc, natsext.RequestManyMaxMessages(servers)) }),
		contender("patchbay", counted),
	)
	if err == nil {
		measure.Print("VARZ of three servers, one caller", results)
	}
	return err
}

func orbit(nc *nats.Conn, until natsext.RequestManyOpt) (n int, _ error) {
	msgs, err := natsext.RequestMany(context.Background(), nc, "$SYS.REQ.SERVER.PING.VARZ", []byte("{}"), until)
	if err != nil {
		return 0, err
	}
	for msg, err := range msgs {
		if err != nil {
			return n, err
		}
		if err := json.Unmarshal(msg.Data, new(sysclient.Reply[sysclient.Varz])); err != nil {
			return n, err
		}
		n++
	}
	return n, nil
}
