// Command soak mixes faults under load on a three-node cluster. It fails unless
// every call is accounted for, and goroutines and heap stay flat.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"runtime"
	"time"

	"github.com/patchbay-go/patchbay/bench/internal/child"
)

var (
	duration = flag.Duration("time", 3*time.Minute, "how long to run")
	seed     = flag.Uint64("seed", 1, "seed for the order of faults")
)

func main() {
	child.Main(map[string]child.Role{"node": node, "worker": worker})
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	dir, err := os.MkdirTemp("", "soak")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	s := &system{dir: dir}
	defer s.stop()
	if err := s.start(); err != nil {
		return err
	}
	faults := s.faults()
	rnd := rand.New(rand.NewPCG(*seed, 0))
	var first, last usage
	for end, round := time.Now().Add(*duration), 0; round < 2 || time.Now().Before(end); round++ {
		for _, i := range rnd.Perm(len(faults)) {
			if err := s.underLoad(faults[i]); err != nil {
				return fmt.Errorf("%s: %w", faults[i].name, err)
			}
		}
		if last = idleUsage(); round == 0 {
			first = last
		}
	}
	s.tally.print()
	fmt.Printf("caller and general service, after the first round: %+v; after the last: %+v\n", first, last)
	if last.Goroutines > first.Goroutines+20 || last.HeapMB > first.HeapMB*1.5+2 {
		return errors.New("goroutines or heap grew")
	}
	return nil
}

type usage struct {
	Goroutines int
	HeapMB     float64
}

// idleUsage is taken once idle workers have had time to retire.
func idleUsage() usage {
	for n := 0; n != runtime.NumGoroutine(); time.Sleep(time.Second) {
		n = runtime.NumGoroutine()
	}
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return usage{runtime.NumGoroutine(), float64(m.HeapAlloc/1e5) / 10}
}
