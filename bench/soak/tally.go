package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

// tally compares what callers were told with what workers ran.
type tally struct {
	mu       sync.Mutex
	outcomes map[string]map[string]int // by fault, then by error name
	mustRun  map[string]bool           // by job; absent if the outcome is unknown
}

// late is how long after its deadline a call may end on a loaded machine.
const late = time.Second

func (s *system) call(host *core.Host, fault, do string, timeout time.Duration, allowed []error) error {
	in, began := job{N: s.jobs.Add(1), Country: "DE", Do: do}, time.Now()
	out, err := rate.Act(context.Background(), host, in, core.Timeout(timeout))
	s.tally.note(fault, fmt.Sprint(in.N), err)
	switch {
	case time.Since(began) > timeout+late:
		return fmt.Errorf("a call took %v", time.Since(began))
	case err == nil && out != "DE":
		return errors.New("a German call reached the general handler")
	case slices.ContainsFunc(allowed, func(e error) bool { return errors.Is(err, e) }):
		return nil
	}
	return err
}

func (t *tally) note(fault, job string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.outcomes == nil {
		t.outcomes, t.mustRun = map[string]map[string]int{}, map[string]bool{}
	}
	if t.outcomes[fault] == nil {
		t.outcomes[fault] = map[string]int{}
	}
	outcome := "answered"
	if err != nil {
		outcome = core.AsError(err).Name
	}
	t.outcomes[fault][outcome]++
	if err == nil || core.NotRun(err) {
		t.mustRun[job] = err == nil
	}
}

// settle checks the calls since the last time against the workers' file, and empties both.
func (t *tally) settle(file string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	ran := map[string]bool{}
	for job := range strings.FieldsSeq(string(data)) {
		if ran[job] {
			return fmt.Errorf("call %s ran twice", job)
		}
		ran[job] = true
	}
	for job, must := range t.mustRun {
		if ran[job] != must {
			return fmt.Errorf("call %s: its caller was told that it ran: %t, but it ran: %t", job, must, ran[job])
		}
	}
	t.mustRun = map[string]bool{}
	return os.Truncate(file, 0)
}

func (t *tally) print() {
	for _, fault := range slices.Sorted(maps.Keys(t.outcomes)) {
		fmt.Printf("%-34s %v\n", fault, t.outcomes[fault])
	}
}
