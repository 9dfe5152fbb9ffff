// Cli times one `patchbay act` against one `nats req`, each as a whole process,
// calling the same action on a local server.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/core"
)

var (
	rounds   = flag.Int("rounds", 7, "runs of each contender")
	duration = flag.Duration("time", time.Second, "length of a run")
	natsCLI  = flag.String("nats", "nats", "the nats CLI")
	stock    = flag.String("patchbay", "", "the stock binary; by default it is built from ../cmd/patchbay")
)

func main() {
	child.Main(map[string]child.Role{"math": serveMath})
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func serveMath(args []string) (string, error) {
	nc, err := nats.Connect(args[0])
	if err != nil {
		return "", err
	}
	host, err := core.New(core.Config{Name: "math", Conn: nc})
	if err != nil {
		return "", err
	}
	type terms struct{ A, B int }
	_, err = core.Define[terms, int]("topic:math,cmd:add").Add(host, func(_ context.Context, in terms) (int, error) { return in.A + in.B, nil })
	return "ready", errors.Join(err, host.Start(context.Background()))
}

func run() error {
	home, err := os.MkdirTemp("", "patchbay-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(home)
	if *stock == "" {
		*stock = filepath.Join(home, "patchbay")
		if out, err := exec.Command("go", "build", "-C", "..", "-o", *stock, "./cmd/patchbay").CombinedOutput(); err != nil {
			return fmt.Errorf("building the stock binary from folder bench: %w\n%s", err, out)
		}
	}
	server, err := child.Start("server")
	if err != nil {
		return err
	}
	defer server.Stop()
	service, err := child.Start("math", server.Ready)
	if err != nil {
		return err
	}
	defer service.Stop()

	contender := func(name, program string, args ...string) measure.Contender {
		return measure.Contender{Name: name, Run: func() (measure.Sample, error) {
			sample, err := measure.Load(1, *duration, func(int) error {
				cmd := exec.Command(program, append(args, "--server", server.Ready)...)
				cmd.Env = []string{"XDG_CONFIG_HOME=" + home} // no context of the user's
				if out, err := cmd.CombinedOutput(); err != nil || !bytes.Equal(bytes.TrimSpace(out), []byte("42")) {
					return errors.Join(fmt.Errorf("%s printed %q", name, out), err)
				}
				return nil
			})
			sample.Allocs = 0 // they are this process's, not the command's
			return sample, err
		}}
	}
	results, err := measure.Compare(*rounds,
		contender("nats req", *natsCLI, "req", "--raw", "math", `{"cmd":"add","A":40,"B":2}`),
		contender("patchbay act", *stock, "act", "topic:math,cmd:add", `{"A":40,"B":2}`),
	)
	if err == nil {
		measure.Print("One call from a new process", results)
	}
	return err
}
