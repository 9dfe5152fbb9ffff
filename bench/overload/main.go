// Command overload measures what callers get from a service that is overloaded, or
// that has a slow, stuck or frozen replica. It compares Patchbay with NATS micro's
// queue group, and with gRPC and its least-request balancer.
package main

import (
	"flag"
	"fmt"
	"log"
	"regexp"
	"time"

	"github.com/patchbay-go/patchbay/bench/internal/child"
)

var run = flag.String("run", "", "a regular expression that selects runs by SCENARIO/CONTENDER, as in slow/patchbay")

// scenario is a set of replicas, a load on them, and perhaps a fault of the first.
type scenario struct {
	name             string
	work             []time.Duration // how long each replica takes for a call
	rate             int
	deadline, length time.Duration
	fault            func(*replica) *gate
	report           func(scenario, []outcome) string
}

const (
	ms = time.Millisecond

	// A fault lasts between these times of a run.
	faultBegins, faultEnds = time.Second, 5 * time.Second
)

func scenarios() (list []scenario) {
	for _, times := range []int{2, 10} {
		for _, deadline := range []time.Duration{time.Second, 10 * time.Second} {
			list = append(list, scenario{
				name: fmt.Sprintf("%dx-%v", times, deadline), work: []time.Duration{20 * ms}, rate: times * 500,
				deadline: deadline, length: max(6*time.Second, deadline+4*time.Second), report: reportGoodput,
			})
		}
	}
	even := []time.Duration{5 * ms, 5 * ms, 5 * ms, 5 * ms}
	return append(list,
		scenario{"slow", []time.Duration{100 * ms, 5 * ms, 5 * ms, 5 * ms}, 1000, 2 * time.Second, 8 * time.Second, nil, reportLatency},
		scenario{"stuck", even, 1000, time.Second, 9 * time.Second, func(r *replica) *gate { return &r.handlers }, reportFault},
		scenario{"frozen", even, 1000, time.Second, 9 * time.Second, func(r *replica) *gate { return &r.network }, reportFault})
}

func main() {
	child.Main(nil)
	flag.Parse()
	selected, err := regexp.Compile(*run)
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range scenarios() {
		for _, c := range contenders {
			if name := s.name + "/" + c.name; selected.MatchString(name) {
				report, err := s.measure(c.start)
				if err != nil {
					log.Fatalf("%s: %v", name, err)
				}
				fmt.Printf("%-17s %s\n", name, report)
			}
		}
	}
}

func (s scenario) measure(start starter) (string, error) {
	server, err := child.Start("server")
	if err != nil {
		return "", err
	}
	defer server.Stop()
	sys := newSystem(server.Ready, s.work)
	defer sys.close()
	call, err := start(sys)
	if err != nil {
		return "", err
	}
	if s.fault != nil {
		g := s.fault(sys.replicas[0])
		time.AfterFunc(faultBegins, g.shut)
		time.AfterFunc(faultEnds, g.open)
	}
	return s.report(s, s.load(call)), nil
}
