package core_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(childURL); url != "" {
		runChild(url)
		return
	}
	leaktest.Main(m)
}

type (
	setup  = patchbaytest.Setup
	object = map[string]any
)

const (
	general = "topic:tax,cmd:rate"
	german  = "topic:tax,cmd:rate,country:DE"
	wait    = 20 * time.Second
)

func newServer(t *testing.T, options ...patchbaytest.ServerOption) *patchbaytest.Server {
	return patchbaytest.NewServer(t, append(options, patchbaytest.NoJetStream())...)
}

func route(pattern string, handle core.Handler, opts ...core.RouteOption) setup {
	return func(h *core.Host) error {
		_, err := h.Add(pattern, handle, opts...)
		return err
	}
}

func returns(v any) core.Handler {
	return func(context.Context, *core.Request) (any, error) { return v, nil }
}

func says(pattern, answer string, opts ...core.RouteOption) setup {
	return route(pattern, returns(answer), opts...)
}

func ask(h *core.Host, pattern string, in any) (out string, err error) {
	err = h.Act(context.Background(), pattern, in, &out)
	return out, err
}

func requireAnswer(t *testing.T, want string, h *core.Host, pattern string) {
	t.Helper()
	got, err := ask(h, pattern, nil)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func eventually(t *testing.T, condition func() bool, why ...any) {
	t.Helper()
	require.Eventually(t, condition, wait, 2*time.Millisecond, why...)
}

func eventuallyAnswers(t *testing.T, want string, h *core.Host, pattern string) {
	t.Helper()
	eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var got string
		return h.Act(ctx, pattern, nil, &got) == nil && got == want
	}, "%s never answered %q", pattern, want)
}

func receive[T any](t *testing.T, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(wait):
		t.Fatal("nothing arrived")
	}
	return v
}

// learn makes h follow a topic, so that its next calls are direct.
func learn(t *testing.T, h *core.Host, topic string) {
	t.Helper()
	_, err := h.Table(t.Context(), topic)
	require.NoError(t, err)
}

func request(t *testing.T, nc *nats.Conn, subject, body string) *nats.Msg {
	t.Helper()
	msg, err := nc.Request(subject, []byte(body), wait)
	require.NoError(t, err)
	return msg
}

func together(n int, do func(i int)) {
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { do(i) })
	}
	group.Wait()
}

// logs keeps what a host logs.
type logs struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (l *logs) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

func (l *logs) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.String()
}

func (l *logs) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

// gate is a handler that blocks until it is opened.
type gate struct {
	entered chan struct{}
	opened  chan struct{}
	open    func()
}

func newGate() *gate {
	g := &gate{entered: make(chan struct{}, 1000), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	return g
}

func (g *gate) handle(context.Context, *core.Request) (any, error) {
	g.entered <- struct{}{}
	<-g.opened
	return "done", nil
}

func async(do func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- do() }()
	return done
}

func name(prefix string, i int) string { return fmt.Sprint(prefix, i) }
