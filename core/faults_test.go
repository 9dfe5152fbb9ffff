package core_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

const childURL = "PATCHBAY_TEST_CHILD"

// runChild serves the German rate in a process of its own, until its input ends.
func runChild(url string) {
	nc, err := nats.Connect(url)
	if err != nil {
		log.Fatal(err)
	}
	h, err := core.New(core.Config{Name: "tax-de", Conn: nc})
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(says(german, "DE")(h), h.Start(context.Background())); err != nil {
		log.Fatal(err)
	}
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func startChild(t *testing.T, s *patchbaytest.Server) (kill func()) {
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env, child.Stderr = append(os.Environ(), childURL+"="+s.URL()), os.Stderr
	_, err := child.StdinPipe()
	require.NoError(t, err)
	out, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	t.Cleanup(func() { _ = child.Wait() })
	_, err = bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	return func() {
		clients := s.NumClients()
		require.NoError(t, child.Process.Kill())
		eventually(t, func() bool { return s.NumClients() < clients })
	}
}

func TestKilledProcesses(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	tax, caller := s.Host(t, "tax", says(general, "any")), s.Host(t, "caller")
	killFirst, killSecond := startChild(t, s), startChild(t, s)
	learn(t, caller, "tax")
	killFirst()
	requireSpecialCase(t, s.Connect(t), tax, caller)

	// The next replica joins before anyone has noticed the death.
	killSecond()
	next := s.Host(t, "tax", says(general, "any"))
	requireReserved(t, next, tax, caller)

	startChild(t, s)()
	require.NoError(t, s.Host(t, "admin").Retire(t.Context(), german))
	for _, h := range []*core.Host{next, tax, caller} {
		requireAnswer(t, "any", h, german)
	}
}

// ledger counts how often each numbered call ran.
type ledger struct {
	runs  sync.Map
	twice atomic.Int64
	next  atomic.Int64
}

func (l *ledger) route(work time.Duration) setup {
	return route("topic:work", func(_ context.Context, req *core.Request) (any, error) {
		if _, again := l.runs.LoadOrStore(string(req.Body), true); again {
			l.twice.Add(1)
		}
		time.Sleep(work)
		return nil, nil
	})
}

// load calls from 32 goroutines until the returned function, which gives the errors, is called.
func (l *ledger) load(t *testing.T, timeout time.Duration, callers ...*core.Host) (stop func() []error) {
	var stopping atomic.Bool
	var mu sync.Mutex
	var errs []error
	done := async(func() error {
		together(32, func(i int) {
			for !stopping.Load() {
				if err := callers[i%len(callers)].Act(t.Context(), "topic:work", object{"n": l.next.Add(1)}, nil, core.Timeout(timeout)); err != nil {
					mu.Lock()
					errs = append(errs, err)
					mu.Unlock()
					time.Sleep(time.Millisecond)
				}
			}
		})
		return nil
	})
	return func() []error {
		stopping.Store(true)
		require.NoError(t, receive(t, done))
		return errs
	}
}

func awaitCalls(t *testing.T, h *core.Host) {
	t.Helper()
	before := h.Routes()[0].Stats().Calls
	eventually(t, func() bool { return h.Routes()[0].Stats().Calls > before+10 })
}

func TestRollingRestartsLoseNothing(t *testing.T) {
	t.Parallel()
	for _, work := range []time.Duration{0, 50 * time.Millisecond, 300 * time.Millisecond} {
		t.Run(work.String(), func(t *testing.T) {
			s, l := newServer(t), &ledger{}
			replicas := []*core.Host{s.Host(t, "worker", l.route(work)), s.Host(t, "worker", l.route(work))}
			plain := patchbaytest.Start(t, core.Config{Conn: s.Connect(t), TopicOnly: true})
			stop := l.load(t, wait, s.Host(t, "caller"), plain)
			for i := range 5 {
				awaitCalls(t, replicas[i%2])
				require.NoError(t, replicas[i%2].Stop(t.Context()))
				replicas[i%2].Conn().Close()
				replicas[i%2] = s.Host(t, "worker", l.route(work))
			}
			assert.Empty(t, stop())
			assert.Zero(t, l.twice.Load())
		})
	}
}

func TestNothingRunsTwiceAmongSeveralQueueGroups(t *testing.T) {
	s, l := newServer(t), &ledger{}
	s.Host(t, "a", says("topic:work,cmd:a", ""))
	s.Host(t, "b", says("topic:work,cmd:b", "", core.Queue("q")))
	stop := l.load(t, 300*time.Millisecond, patchbaytest.Start(t, core.Config{Conn: s.Connect(t), TopicOnly: true}))
	for range 6 {
		worker := s.Host(t, "worker", l.route(0))
		awaitCalls(t, worker)
		require.NoError(t, worker.Stop(t.Context()))
	}
	assert.NotEmpty(t, stop())
	assert.Zero(t, l.twice.Load())
}

func TestLosingAServerOfACluster(t *testing.T) {
	for how, fail := range map[string]func(*patchbaytest.Server){
		"killed": (*patchbaytest.Server).Stop, "lame duck": func(s *patchbaytest.Server) { s.LameDuckShutdown() },
	} {
		t.Run(how, func(t *testing.T) {
			c, l := patchbaytest.NewCluster(t, patchbaytest.NoJetStream(), patchbaytest.Options(func(o *server.Options) {
				o.LameDuckDuration, o.LameDuckGracePeriod = 300*time.Millisecond, -50*time.Millisecond
			})), &ledger{}
			replicas := []*core.Host{c[0].Host(t, "worker", l.route(time.Millisecond)), c[1].Host(t, "worker", l.route(time.Millisecond))}
			callers := []*core.Host{c[0].Host(t, "caller"), c[2].Host(t, "caller")}
			stop := l.load(t, time.Second, callers...)
			awaitCalls(t, replicas[0])
			fail(c[0])
			eventually(t, func() bool { return replicas[0].Conn().Stats().Reconnects > 0 })
			awaitCalls(t, replicas[0])
			for _, err := range stop() {
				require.True(t, errors.Is(err, core.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded), err)
			}
			assert.Zero(t, l.twice.Load())
			for _, h := range callers {
				eventuallyAnswers(t, "", h, "topic:work")
			}
		})
	}
}

func TestAFloodIsRefusedAndLeavesNoDeadWork(t *testing.T) {
	s := newServer(t)
	resource := time.NewTicker(10 * time.Millisecond)
	defer resource.Stop()
	service := s.Host(t, "db", route("topic:db", func(ctx context.Context, _ *core.Request) (any, error) {
		select {
		case <-resource.C:
			return "ok", nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}, core.Limit(core.Limits{Concurrency: 100, Queue: 800})))
	caller := s.Host(t, "caller")
	learn(t, caller, "db")
	var refused atomic.Int64
	together(2000, func(int) {
		err := caller.Act(t.Context(), "topic:db", nil, nil, core.Timeout(time.Second))
		if errors.Is(err, core.ErrOverloaded) {
			refused.Add(1)
		} else if err != nil {
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}
	})
	assert.Positive(t, refused.Load())
	eventually(t, func() bool { return service.Routes()[0].Stats().Active == 0 })
	requireAnswer(t, "ok", caller, "topic:db")
}

func TestTheTableHealsAfterAnOutage(t *testing.T) {
	t.Parallel()
	s, l := newServer(t), &ledger{}
	tax, de := s.Host(t, "tax", says(general, "any"), l.route(0)), s.Host(t, "tax-de", says(german, "DE"))
	caller := s.Host(t, "caller")
	learn(t, caller, "tax")
	s.Stop()
	eventually(t, func() bool { return caller.Conn().IsReconnecting() && tax.Conn().IsReconnecting() })
	err := caller.Act(t.Context(), "topic:work", nil, nil)
	require.ErrorIs(t, err, core.ErrUnavailable)
	assert.True(t, core.NotRun(err))
	require.Error(t, tax.Health(t.Context())[1].Err)
	s.Restart()
	for _, h := range []*core.Host{tax, de, caller} {
		eventuallyAnswers(t, "DE", h, german)
		eventuallyAnswers(t, "any", h, general)
	}
	assert.Zero(t, tax.Routes()[1].Stats().Calls, "a call ran after its caller had given up")
}

func TestTheTableHealsAfterAPartition(t *testing.T) {
	t.Parallel()
	s := hubAndLeaf(t)
	start := func(s *patchbaytest.Server, name string, setups ...setup) *core.Host {
		return patchbaytest.Start(t, core.Config{Name: name, Conn: s.Connect(t), Heartbeat: 200 * time.Millisecond}, setups...)
	}
	tax, de := start(s[0], "tax", says(general, "any")), start(s[1], "tax-de", says(german, "DE"), says("topic:tax,cmd:old", ""))
	requireAnswer(t, "DE", tax, german)

	// The leaf is cut off, and changes its routes where the hub cannot hear it.
	s[0].Stop()
	require.NoError(t, says(general+",country:AT", "AT")(de))
	require.NoError(t, de.Routes()[1].Remove(t.Context()))
	s[0].Restart()
	eventuallyAnswers(t, "AT", tax, general+",country:AT")
	eventuallyAnswers(t, "any", de, general)
	eventually(t, func() bool { _, err := ask(tax, "topic:tax,cmd:old", nil); return errors.Is(err, core.ErrNotFound) })
}

func TestAStreamsAcknowledgementIsNeverTheResult(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	js, err := jetstream.New(s.Connect(t))
	require.NoError(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ALL", Subjects: []string{"tax", "unserved"}})
	require.NoError(t, err)
	s.Host(t, "tax", says(general, "any"), route("topic:tax,cmd:ack", returns(core.Raw(`{"stream":"MINE","seq":1}`))))
	caller := patchbaytest.Start(t, core.Config{Conn: s.Connect(t), TopicOnly: true})
	for range 50 {
		requireAnswer(t, "any", caller, general)
	}
	var ack jetstream.PubAck
	require.NoError(t, caller.Act(t.Context(), "topic:tax,cmd:ack", nil, &ack))
	assert.Equal(t, "MINE", ack.Stream)
	require.ErrorIs(t, caller.Act(t.Context(), "topic:unserved", nil, nil), core.ErrUnavailable)
}

func TestMalformedMessagesAreRefused(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	tax, nc := s.Host(t, "tax", says(general, "any")), s.Connect(t)
	code := func(msg *nats.Msg) string {
		reply, err := nc.RequestMsg(msg, wait)
		require.NoError(t, err)
		return reply.Header.Get("Nats-Service-Error-Code")
	}
	bodies := []string{"5", "null", "[]", `{"cmd":"rate"`, "\xff\x00", `{"cmd":"rate","cmd":"x"}`}
	for _, body := range bodies {
		assert.Equal(t, "400", code(&nats.Msg{Subject: "tax", Data: []byte(body)}), body)
	}
	for key, value := range map[string]string{"Patchbay-Timeout": "soon", "Patchbay-Depth": "-1", "Patchbay-Meta": "%zz", "Patchbay-Kind": "99"} {
		assert.Equal(t, "400", code(&nats.Msg{Subject: "tax", Data: []byte(`{"cmd":"rate"}`), Header: nats.Header{key: {value}}}), key)
	}
	outside := `{"op":"full","host":"x","service":"x","topic":"tax","rev":1,"routes":[{"pattern":"topic:other"}]}`
	for _, subject := range []string{"_PB.tell.all.tax", "_PB.ask.all.tax", "_PB.cancel.all.tax", "_PB.wild", "_PB.who.tax.tax", "_PB.call." + tax.ID() + ".tax"} {
		for _, body := range append(bodies, "", "\x01\x02", "\x03\x00\x00\x00\xff", outside) {
			require.NoError(t, nc.PublishRequest(subject, nats.NewInbox(), []byte(body)))
		}
	}
	assert.Equal(t, `"any"`, string(request(t, nc, "tax", `{"cmd":"rate"}`).Data))
	requireSpecialCase(t, nc, tax, s.Host(t, "tax-de", says(german, "DE")))
}
