package requestmany_test

import (
	"context"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

// after runs do at a stream's first value, and returns the error that ends it.
func after(stream iter.Seq2[int, error], do func()) error {
	for value, err := range stream {
		if err != nil {
			return err
		}
		if value == 0 {
			do()
		}
	}
	return nil
}

func TestAKilledEndIsNoticed(t *testing.T) {
	t.Parallel()
	for _, observed := range []bool{false, true} {
		for _, victim := range []string{"tax", "caller"} {
			t.Run(victim, func(t *testing.T) {
				t.Parallel()
				s, both, want := newServer(t), setting{}, map[string]string{"tax": "has gone", "caller": "nobody listens"}[victim]
				if observed { // the server then never says "no responders"
					both.host.Heartbeat, want = 450*time.Millisecond, "silent"
					observer := s.Connect(t)
					_, err := observer.Subscribe(">", func(*nats.Msg) {})
					require.NoError(t, err)
					require.NoError(t, observer.Flush())
				}
				service, caller := both.start(t, "tax", s.Connect(t)), both.start(t, "caller", s.Connect(t))
				cancelled := make(chan error, 1)
				added(t)(count.Add(service.Many, thenWait(cancelled)))
				killed := map[string]node{"tax": service, "caller": caller}[victim]
				err := after(count.Act(t.Context(), caller.Many, upTo{1}), killed.host.Conn().Close)
				require.ErrorIs(t, err, requestmany.ErrTruncated)
				require.ErrorIs(t, err, core.ErrUnavailable)
				assert.False(t, core.NotRun(err))
				if cause := await(t, cancelled); victim == "caller" {
					err = cause
				}
				require.ErrorContains(t, err, want)
			})
		}
	}
}

func TestStopEndsEndlessStreams(t *testing.T) {
	for _, side := range []string{"service", "caller"} {
		t.Run(side, func(t *testing.T) {
			everywhere(t, setting{plugin: requestmany.Config{StopGrace: 20 * time.Millisecond}}, func(t *testing.T, service, caller node) {
				cancelled := make(chan error, 1)
				added(t)(count.Add(service.Many, thenWait(cancelled)))
				stopping := map[string]node{"service": service, "caller": caller}[side]
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				err := after(count.Act(ctx, caller.Many, upTo{endless}), func() { require.NoError(t, stopping.host.Stop(ctx)) })
				require.ErrorIs(t, err, requestmany.ErrTruncated)
				require.ErrorIs(t, err, core.ErrUnavailable)
				require.Error(t, await(t, cancelled))
				_, err = collect(count.Act(ctx, stopping.Many, upTo{1}))
				require.ErrorIs(t, err, core.ErrUnavailable)
			})
		})
	}
}

func TestStopLetsAStreamFinishWithinTheGrace(t *testing.T) {
	t.Parallel()
	s, patient := newServer(t), setting{plugin: requestmany.Config{StopGrace: patience}}
	service, caller := patient.start(t, "tax", s.Connect(t)), patient.start(t, "caller", s.Connect(t))
	added(t)(count.Add(service.Many, counting))
	stopped := make(chan error, 1)
	require.NoError(t, after(count.Act(t.Context(), caller.Many, upTo{3000}), func() {
		go func() { stopped <- service.host.Stop(t.Context()) }()
		eventually(t, func() bool {
			holders, _ := caller.host.Instances(t.Context(), count.Pattern(), nil)
			return len(holders) == 0
		})
	}))
	require.NoError(t, await(t, stopped))
}

func TestARelayStopsDespiteAnEndlessStream(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	addRelays(t, s)
	service, relay := join(t, s, "tax"), s.Host(t, "stopping")
	caller := setting{host: core.Config{TopicOnly: true}}.start(t, "caller", s.Connect(t))
	added(t)(relay.Add("topic:tax,cmd:other", func(context.Context, *core.Request) (any, error) { return nil, nil }))
	// The server picks the relay, so open enough streams for some to pass through this one.
	errs := make(chan error, 100)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	hold := make(chan struct{})
	added(t)(service.AddStream("topic:tax,cmd:feed", func(ctx context.Context, _ *core.Request, _ func(any) error) error {
		hold <- struct{}{}
		<-ctx.Done()
		return nil
	}))
	for range cap(errs) {
		go func() {
			_, err := collect(caller.Stream(ctx, "topic:tax,cmd:feed", nil))
			errs <- err
		}()
		await(t, hold)
	}
	require.NoError(t, relay.Stop(ctx))
	err := await(t, errs)
	require.ErrorIs(t, err, core.ErrUnavailable)
	require.ErrorContains(t, err, "relayed the call")
}

// A hand-made sender on a real server leaves out what a network could lose.
func TestLostChunksAreErrors(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	caller, conn := join(t, s, "caller"), s.Connect(t)
	_, err := conn.Subscribe("lossy", func(req *nats.Msg) {
		inbox, _, _ := strings.Cut(req.Header.Get("Patchbay-Stream"), " ")
		for step := range strings.SplitSeq(req.Header.Get("Script"), ",") {
			header, value, _ := strings.Cut(step, "=")
			_ = conn.PublishMsg(&nats.Msg{ // the test may be over, and the connection closed
				Subject: inbox, Reply: "_PB.call.x.lossy", Header: nats.Header{"Patchbay-" + header: {value}}, Data: []byte("7"),
			})
		}
		_ = req.Respond([]byte(`{"chunks":3,"patchbay.sender":"_PB.call.x.lossy"}`))
	})
	require.NoError(t, err)
	require.NoError(t, conn.Flush())
	const open = "Open=json 0s false false,"
	for script, want := range map[string]struct {
		chunks int
		err    string
	}{
		open + "Chunk=1,Chunk=2,Chunk=3,End=3": {3, ""},
		open + "Chunk=1,Chunk=3,End=3":         {1, "chunk 2 is missing"},
		open + "Chunk=1,Chunk=1,Chunk=3":       {1, "chunk 2 is missing"},
		open + "Chunk=1,Chunk=2,End=3":         {2, "chunk 3 is missing"},
		open + "Chunk=1,Chunk=2,Beat=3":        {2, "chunk 3 is missing"},
		open + "Chunk=1,Chunk=2,End=2":         {2, "chunk 3 is missing"},
		"Chunk=1,Chunk=2,Chunk=3,End=3":        {0, "opening is missing"},
		"Open=xml 0s false false":              {0, "unknown way"},

		// A repair of the inbox's subscription repeats the latest messages.
		open + "Chunk=1,Beat=1,Chunk=2," + open + "Chunk=1,Beat=1,Chunk=2,Chunk=3,End=3": {3, ""},
	} {
		got, err := collect(caller.Bytes(t.Context(), "topic:lossy", nil, core.Header("Script", script)))
		assert.Len(t, got, want.chunks, script)
		if want.err == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, want.err, script)
		}
	}
}

func TestChunksGoOnlyToAnInbox(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	service, caller := join(t, s, "tax"), s.Host(t, "caller")
	added(t)(count.Add(service.Many, counting))
	for _, inbox := range []string{"tax", "_PB.call.x.tax", "$SRV.PING", "_INBOX.>", "_INBOX." + strings.Repeat("x", 5000), ""} {
		err := caller.Act(t.Context(), count.Pattern(), upTo{1}, nil, core.Attach(requestmany.KindStream), core.Header("Patchbay-Stream", inbox+" 4096 1s"))
		require.ErrorIs(t, err, core.ErrInvalid)
		require.True(t, core.NotRun(err))
	}
	assert.True(t, service.host.Conn().IsConnected())
}

func TestAPlainClientReadsToTheEmptySentinel(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	addRelays(t, s)
	service, conn := join(t, s, "tax"), s.Connect(t)
	added(t)(count.Add(service.Many, counting))
	for range 8 {
		sub, err := conn.SubscribeSync(conn.NewInbox())
		require.NoError(t, err)
		require.NoError(t, conn.PublishRequest("tax", sub.Subject, []byte(`{"cmd":"count","n":3}`)))
		for _, want := range []string{"0", "1", "2", ""} {
			msg, err := sub.NextMsg(patience)
			require.NoError(t, err)
			require.Equal(t, want, string(msg.Data))
		}
	}

	added(t)(service.AddStream("topic:tax,cmd:fail", func(_ context.Context, _ *core.Request, send func(any) error) error {
		_ = send(1)
		return errDisk
	}))
	msg := &nats.Msg{Subject: "tax", Data: []byte(`{"cmd":"fail"}`)}
	got, err := collect(requestmany.RequestOn(t.Context(), conn, msg, requestmany.Sentinel(requestmany.Empty)))
	require.ErrorIs(t, err, errDisk)
	assert.Len(t, got, 1)
}

func TestAStreamAcrossAccounts(t *testing.T) {
	t.Parallel()
	s := newServer(t, patchbaytest.Config(`accounts {
		A { users = [{user: tax, password: p}], exports = [{service: tax, response_type: stream}] }
		B { users = [{user: caller, password: p}], imports = [{service: {account: A, subject: tax}}] }
	}`))
	service, caller := setting{}.start(t, "tax", login(t, s, "tax")), setting{}.start(t, "caller", login(t, s, "caller"))
	added(t)(count.Add(service.Many, counting))
	got, err := collect(caller.Request(t.Context(), "tax", []byte(`{"cmd":"count","n":3}`), requestmany.Sentinel(requestmany.Empty)))
	require.NoError(t, err)
	assert.Len(t, got, 3)

	hasty := setting{host: core.Config{Heartbeat: 300 * time.Millisecond}}.start(t, "caller", login(t, s, "caller"))
	_, err = collect(count.Act(t.Context(), hasty.Many, upTo{endless}))
	require.ErrorIs(t, err, requestmany.ErrTruncated)
}

func TestAStreamToAPlainClientEnds(t *testing.T) {
	t.Parallel()
	for want, test := range map[string]struct {
		cfg          requestmany.Config
		leave, quiet bool
	}{
		"nobody listens": {leave: true},
		"lasts at most":  {cfg: requestmany.Config{PlainTimeout: 50 * time.Millisecond}},
		"no chunk came":  {cfg: requestmany.Config{Idle: 50 * time.Millisecond}, quiet: true},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			s, ended := newServer(t), make(chan error, 1)
			service, conn := setting{plugin: test.cfg}.start(t, "tax", s.Connect(t)), s.Connect(t)
			added(t)(count.Add(service.Many, func(ctx context.Context, _ upTo, send func(int) error) error {
				for send(1) == nil && !test.quiet {
					time.Sleep(time.Millisecond)
				}
				return thenWait(ended)(ctx, upTo{}, send)
			}))
			msg := &nats.Msg{Subject: "tax", Data: []byte(`{"cmd":"count"}`)}
			var last error
			for _, last = range requestmany.RequestOn(t.Context(), conn, msg, requestmany.Sentinel(requestmany.Empty)) {
				if test.leave {
					break
				}
			}
			require.ErrorContains(t, await(t, ended), want)
			if !test.leave {
				require.ErrorIs(t, last, requestmany.ErrTruncated)
			}
		})
	}
}

func TestSettingsAreChecked(t *testing.T) {
	t.Parallel()
	host, err := core.New(core.Config{})
	require.NoError(t, err)
	for _, cfg := range []requestmany.Config{{Window: 1}, {Window: 1 << 30}, {Buffer: -1}, {Idle: -1}, {StopGrace: -1}} {
		_, err := requestmany.New(host, cfg)
		require.ErrorIs(t, err, core.ErrInvalid)
	}
	many, err := requestmany.New(host, requestmany.Config{})
	require.NoError(t, err)
	found, _ := requestmany.From(host)
	assert.Same(t, many, found)
	_, err = requestmany.New(host, requestmany.Config{})
	require.Error(t, err)
	_, err = collect(count.Act(t.Context(), many, upTo{}))
	require.ErrorContains(t, err, "has not started")
}
