package streaming_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

const (
	childVariable = "PATCHBAY_TEST_SUBSCRIBER"
	poison        = -1
	hopeless      = 97 // its multiples fail every attempt
)

// runChild is a subscriber process. It appends each number that it handles to a file.
func runChild() {
	ctx := context.Background()
	file, err := os.OpenFile(os.Args[2], os.O_APPEND|os.O_WRONLY, 0)
	check(err)
	nc, err := nats.Connect(os.Args[1], nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond), nats.Timeout(patience))
	check(err)
	host, err := core.New(core.Config{Name: "worker", Conn: nc, Logger: slog.New(slog.DiscardHandler)})
	check(err)
	_, err = streaming.New(host, streaming.Config{})
	check(err)
	attempts, err := strconv.Atoi(os.Args[3])
	check(err)
	o := streaming.Subscription{AckWait: 500 * time.Millisecond, MaxAttempts: attempts, Backoff: soon, Concurrency: 2}
	_, err = numbers.Subscribe(ctx, host, o, func(_ context.Context, n int) error {
		if n%hopeless == 0 {
			return errFailed
		}
		_, err := fmt.Fprintln(file, n)
		if self, _ := os.FindProcess(os.Getpid()); n == poison {
			check(self.Kill())
			select {}
		}
		time.Sleep(5 * time.Millisecond) // so that a kill finds messages handled but not acknowledged
		return err
	})
	check(err)
	check(host.Start(ctx))
	_, _ = io.Copy(io.Discard, os.Stdin) // ends with the test
	os.Exit(0)
}

// trial is numbered messages, and subscriber processes to handle them.
type trial struct {
	service
	url, file string
	attempts  int
}

func newTrial(s service, url string) trial {
	file := filepath.Join(s.TempDir(), "handled")
	require.NoError(s, os.WriteFile(file, nil, 0o600))
	return trial{s, url, file, 2}
}

// spawn starts a subscriber. Its function is kill -9, and its channel closes when it has ended.
func (r trial) spawn() (kill func(), ended <-chan struct{}) {
	return spawn(r.T, childVariable, r.url, r.file, strconv.Itoa(r.attempts))
}

// spawn runs the test binary again, in the role that variable names.
func spawn(t *testing.T, variable string, args ...string) (kill func(), ended <-chan struct{}) {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), variable+"=1"), os.Stderr
	_, err = cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = cmd.Wait()
	}()
	kill = func() {
		_ = cmd.Process.Kill()
		<-done
	}
	t.Cleanup(kill)
	return kill, done
}

func (r trial) handled() (list []int) {
	text, err := os.ReadFile(r.file)
	require.NoError(r, err)
	for line := range strings.FieldsSeq(string(text[:bytes.LastIndexByte(text, '\n')+1])) {
		n, err := strconv.Atoi(line)
		require.NoError(r, err)
		list = append(list, n)
	}
	return list
}

// run publishes while each fault strikes in turn, and then accounts for every acknowledged number.
func (r trial) run(faults ...func()) {
	var next atomic.Int64
	var publishers sync.WaitGroup
	acked := &seen[int]{}
	ctx, stop := context.WithCancel(r.Context())
	defer publishers.Wait()
	defer stop()
	for range 8 {
		publishers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(soon) {
				n := int(next.Add(1))
				if _, err := numbers.Publish(r.Context(), r.host, n); assert.NoError(r, err) {
					acked.add(n)
				}
			}
		})
	}
	for _, fault := range append(faults, stop) {
		handled, stored := len(r.handled()), len(acked.all())
		waitFor(r.T, "progress", func() bool { return len(r.handled()) > handled+150 && len(acked.all()) > stored+150 })
		fault()
	}
	publishers.Wait()
	r.settle()
	runs, letters := map[int]int{}, r.letters()
	for _, n := range r.handled() {
		runs[n]++
	}
	duplicates := len(r.handled()) - len(runs)
	for _, l := range letters {
		n, _ := strconv.Atoi(string(l.Data))
		require.Zero(r, n%hopeless, "%d is a dead letter: %s", n, l.Reason)
		runs[n]++
	}
	for _, n := range acked.all() {
		require.NotZero(r, runs[n], "%d is lost", n)
	}
	js, err := jetstream.New(r.host.Conn())
	require.NoError(r, err)
	stream, err := js.Stream(r.Context(), r.statuses()[0].Stream)
	require.NoError(r, err)
	assert.EqualValues(r, len(acked.all()), stream.CachedInfo().State.LastSeq, "each publish is stored once")
	r.Logf("%d acknowledged, 0 lost, %d dead letters, %d duplicates", len(acked.all()), len(letters), duplicates)
}

func TestProofSubscribersAreKilled(t *testing.T) {
	w := newWorld(t)
	r := newTrial(w.service("source"), w.server.URL())
	const faults = 5
	r.attempts = faults + 1 // every kill can hit the same message, and uses an attempt
	var kills []func()
	spawn := func() {
		kill, _ := r.spawn()
		kills = append(kills, kill)
	}
	spawn()
	spawn()
	r.run(slices.Repeat([]func(){func() {
		kills[len(kills)-2]()
		spawn()
	}}, faults)...)
}

func TestProofServerRestarts(t *testing.T) {
	w := newWorld(t)
	r := newTrial(w.service("source"), w.server.URL())
	r.spawn()
	r.spawn()
	r.run(w.server.Restart, w.server.Restart)
}

func TestProofClusterLosesItsLeader(t *testing.T) {
	patchbaytest.NeedsGoAPI(t)
	t.Parallel()
	cluster := patchbaytest.NewCluster(t)
	r := newTrial(world{T: t, server: cluster[0]}.service("source"), cluster.URL())
	r.spawn()
	r.spawn()
	r.run(func() {
		name := r.statuses()[0].Stream
		i := slices.IndexFunc(cluster, func(s *patchbaytest.Server) bool { return s.JetStreamIsStreamLeader("$G", name) })
		js, err := jetstream.New(r.host.Conn())
		require.NoError(t, err)
		stream, err := js.Stream(t.Context(), name)
		require.NoError(t, err)
		require.Equal(t, 3, stream.CachedInfo().Config.Replicas)
		cluster[i].Stop()
	})
}

func TestProofAMessageThatKillsItsProcess(t *testing.T) {
	w := newWorld(t)
	r := newTrial(w.service("source"), w.server.URL())
	r.send(1, 40)
	r.send(poison, poison)
	r.send(41, 80)
	kill, ended := r.spawn()
	waitFor(t, "every message to settle", func() bool {
		select {
		case <-ended:
			kill, ended = r.spawn()
		default:
		}
		list := r.statuses()
		return len(list) == 1 && list[0].Lag == 0 && list[0].DeadLetters > 0 // a new consumer shows no lag for a moment
	})
	kill()
	letters := r.letters()
	require.Len(t, letters, 1, "the messages around it are not blamed")
	assert.Equal(t, []any{"-1", streaming.CauseCrash}, []any{string(letters[0].Data), letters[0].Cause})
	assert.Subset(t, r.handled(), span(1, 80))
	assert.LessOrEqual(t, len(slices.DeleteFunc(r.handled(), func(n int) bool { return n != poison })), 3)
}
