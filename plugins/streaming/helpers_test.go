package streaming_test

import (
	"context"
	"errors"
	"flag"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

const (
	patience = 60 * time.Second
	soon     = 10 * time.Millisecond
)

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		runChild()
	}
	if os.Getenv(serverVariable) != "" {
		runServer()
	}
	check(flag.Set("test.parallel", "6")) // most of these tests wait for timers
	leaktest.Main(m)
}

var (
	numbers   = streaming.Define[int]("numbers")
	errFailed = errors.New("it failed")
)

// world is one server, seen also by a plain JetStream client.
type world struct {
	*testing.T
	server *patchbaytest.Server
	js     jetstream.JetStream
}

func newWorld(t *testing.T, options ...patchbaytest.ServerOption) world {
	t.Helper()
	t.Parallel()
	server := patchbaytest.NewServer(t, options...)
	js, err := jetstream.New(server.Connect(t))
	require.NoError(t, err)
	return world{t, server, js}
}

type service struct {
	*testing.T
	*streaming.Streams
	host *core.Host
}

func (w world) service(name string, setup ...patchbaytest.Setup) service {
	return w.configured(name, streaming.Config{}, setup...)
}

func (w world) configured(name string, cfg streaming.Config, setup ...patchbaytest.Setup) service {
	w.Helper()
	s := service{T: w.T}
	s.host = w.server.Host(w.T, name, append([]patchbaytest.Setup{func(host *core.Host) (err error) {
		s.Streams, err = streaming.New(host, cfg)
		return err
	}}, setup...)...)
	return s
}

// serviceOn is a service on a connection that the test has opened.
func serviceOn(t *testing.T, nc *nats.Conn, name string, setup ...patchbaytest.Setup) service {
	t.Helper()
	s := service{T: t}
	s.host = patchbaytest.Start(t, core.Config{Name: name, Conn: nc}, append(setup, func(host *core.Host) (err error) {
		s.Streams, err = streaming.New(host, streaming.Config{})
		return err
	})...)
	return s
}

func (w world) stream(subject string) jetstream.Stream {
	w.Helper()
	name, err := w.js.StreamNameBySubject(w.Context(), subject)
	require.NoError(w, err)
	stream, err := w.js.Stream(w.Context(), name)
	require.NoError(w, err)
	return stream
}

func (w world) makeStream(cfg jetstream.StreamConfig) jetstream.Stream {
	w.Helper()
	stream, err := w.js.CreateStream(w.Context(), cfg)
	require.NoError(w, err)
	return stream
}

// send publishes the numbers from first to last.
func (s service) send(first, last int) {
	s.Helper()
	var receipts []*streaming.Receipt
	for _, n := range span(first, last) {
		receipts = append(receipts, numbers.PublishAsync(s.Context(), s.host, n))
	}
	for _, r := range receipts {
		_, err := r.Wait()
		require.NoError(s, err)
	}
}

func (s service) handle(o streaming.Subscription, handle func(context.Context, int) error) *streaming.Sub {
	s.Helper()
	sub, err := numbers.Subscribe(s.Context(), s.host, o, handle)
	require.NoError(s, err)
	return sub
}

func (s service) collect(o streaming.Subscription) (*seen[int], *streaming.Sub) {
	s.Helper()
	got := &seen[int]{}
	return got, s.handle(o, got.handle)
}

func (s service) statuses() []streaming.Status {
	s.Helper()
	list, err := s.Subscriptions(s.Context())
	require.NoError(s, err)
	return list
}

// settle waits until no subscription has anything left to do. The server counts
// a message as lag a moment after it acknowledges it, so one look is not enough.
func (s service) settle() {
	s.Helper()
	quiet := 0
	waitFor(s.T, "the lag to end", func() bool {
		if quiet++; slices.ContainsFunc(s.statuses(), func(st streaming.Status) bool { return st.Lag+st.Replays > 0 }) {
			quiet = 0
		}
		return quiet == 4
	})
}

func (s service) letters() (list []streaming.DeadLetter) {
	s.Helper()
	for l, err := range s.DeadLetters(s.Context(), streaming.Filter{}) {
		require.NoError(s, err)
		list = append(list, l)
	}
	return list
}

func (s service) health() error {
	for _, c := range s.host.Health(s.Context()) {
		if c.Name == "streaming" {
			return c.Err
		}
	}
	return errors.New("the check is missing")
}

func (s service) awaitHealth(want error) {
	s.Helper()
	waitFor(s.T, "the health check", func() bool { return errors.Is(s.health(), want) })
}

func waitFor(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(soon) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

func span(first, last int) (list []int) {
	for n := first; n <= last; n++ {
		list = append(list, n)
	}
	return list
}

// seen collects what handlers get.
type seen[T any] struct {
	mu   sync.Mutex
	list []T
}

func (s *seen[T]) add(value T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list = append(s.list, value)
}

func (s *seen[T]) handle(_ context.Context, value T) error {
	s.add(value)
	return nil
}

func (s *seen[T]) all() []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.list)
}

func (s *seen[T]) await(t *testing.T, n int) []T {
	t.Helper()
	waitFor(t, "messages", func() bool { return len(s.all()) >= n })
	return s.all()
}
