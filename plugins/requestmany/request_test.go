package requestmany_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

// script answers on its subject with one reply for each word of the request.
func script(t *testing.T, s *patchbaytest.Server) {
	conn := s.Connect(t)
	_, err := conn.Subscribe("script", func(req *nats.Msg) {
		for word := range strings.FieldsSeq(string(req.Data)) {
			reply := &nats.Msg{Data: []byte(word)}
			switch number, numbered := strings.CutPrefix(word, "#"); {
			case word == "empty":
				reply.Data = nil
			case word == "header":
				reply.Data = []byte(req.Header.Get("Word"))
			case word == "error":
				reply = &nats.Msg{Header: nats.Header{micro.ErrorHeader: {"broken"}, micro.ErrorCodeHeader: {"500"}}}
			case numbered:
				reply.Header = nats.Header{"Patchbay-Chunk": {number}}
			}
			_ = req.RespondMsg(reply) // the test may be over, and the connection closed
		}
	})
	require.NoError(t, err)
	require.NoError(t, conn.Flush())
}

func TestHowARequestEnds(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	script(t, s)
	caller := start(t, core.Config{Conn: s.Connect(t), Timeout: 1500 * time.Millisecond}, requestmany.Config{})
	stall, sentinel := requestmany.Stall(500*time.Millisecond), requestmany.Sentinel(requestmany.Empty)
	broken := driver.ErrService
	for name, test := range map[string]struct {
		script, want string
		opts         []requestmany.Option
		end          requestmany.End
		errs         []error
	}{
		"count":              {"a b c", "a b", []requestmany.Option{requestmany.MaxMessages(2)}, requestmany.EndCount, nil},
		"sentinel":           {"a b empty c", "a b", []requestmany.Option{sentinel, requestmany.MaxMessages(5)}, requestmany.EndSentinel, nil},
		"predicate":          {"a b c", "a", []requestmany.Option{requestmany.Sentinel(func(m *nats.Msg) bool { return string(m.Data) == "b" })}, requestmany.EndSentinel, nil},
		"stall":              {"a b", "a b", []requestmany.Option{stall}, requestmany.EndStall, nil},
		"deadline":           {"a b", "a b", nil, requestmany.EndDeadline, nil},
		"stall above total":  {"a", "a", []requestmany.Option{requestmany.Stall(time.Hour)}, requestmany.EndDeadline, nil},
		"no reply":           {"", "", []requestmany.Option{stall}, requestmany.EndDeadline, []error{context.DeadlineExceeded}},
		"short count":        {"a", "a", []requestmany.Option{requestmany.MaxMessages(2)}, requestmany.EndDeadline, []error{requestmany.ErrTruncated, context.DeadlineExceeded}},
		"stalled count":      {"a", "a", []requestmany.Option{requestmany.MaxMessages(2), stall}, requestmany.EndStall, []error{requestmany.ErrTruncated, requestmany.ErrStalled}},
		"stalled sentinel":   {"a", "a", []requestmany.Option{sentinel, stall}, requestmany.EndStall, []error{requestmany.ErrTruncated, requestmany.ErrStalled}},
		"error for sentinel": {"a error b empty", "a", []requestmany.Option{sentinel}, requestmany.EndError, []error{broken}},
		"error among others": {"a error b", "a b", []requestmany.Option{requestmany.MaxMessages(3)}, requestmany.EndCount, []error{broken}},
		"gap":                {"#1 #3 empty", "#1", []requestmany.Option{sentinel}, requestmany.EndError, []error{requestmany.ErrTruncated}},
		"bad count":          {"a", "", []requestmany.Option{requestmany.MaxMessages(0)}, requestmany.EndError, []error{core.ErrInvalid}},
		"bad stall":          {"a", "", []requestmany.Option{requestmany.Stall(0)}, requestmany.EndError, []error{core.ErrInvalid}},
		"bad sentinel":       {"a", "", []requestmany.Option{requestmany.Sentinel(nil)}, requestmany.EndError, []error{core.ErrInvalid}},
		"too large":          {strings.Repeat("x", 2<<20), "", nil, requestmany.EndError, []error{core.ErrTooLarge}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var got []string
			var end requestmany.End
			var failure error
			for msg, err := range caller.Request(t.Context(), "script", []byte(test.script), append(test.opts, requestmany.Ended(&end))...) {
				if err != nil {
					failure = err
				} else {
					got = append(got, string(msg.Data))
				}
			}
			assert.Equal(t, test.want, strings.Join(got, " "))
			assert.Equal(t, test.end, end)
			require.Equal(t, test.errs == nil, failure == nil, "%v", failure)
			for _, want := range test.errs {
				require.ErrorIs(t, failure, want)
			}
		})
	}
}

func TestASlowLoopLosesNoReply(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	script(t, s)
	caller := start(t, core.Config{Conn: s.Connect(t), Timeout: 2 * time.Second}, requestmany.Config{})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	var end requestmany.End
	seen := 0
	for _, err := range caller.Request(ctx, "script", []byte("a b c d e"), requestmany.Stall(100*time.Millisecond), requestmany.Ended(&end)) {
		require.NoError(t, err)
		seen++
		<-ctx.Done()
	}
	assert.Equal(t, 5, seen)
	assert.Equal(t, requestmany.EndStall, end)
}

func TestAFloodEndsWithAnErrorAfterWhatFitted(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	script(t, s)
	caller := start(t, core.Config{Conn: s.Connect(t)}, requestmany.Config{Buffer: 4 << 10})
	before, seen := caller.host.Conn().Stats().InMsgs, 0
	var last error
	for _, last = range caller.Request(t.Context(), "script", []byte(strings.Repeat("a ", 5000)+"empty"), requestmany.Sentinel(requestmany.Empty)) {
		seen++
		eventually(t, func() bool { return caller.host.Conn().Stats().InMsgs > before+5000 })
	}
	require.ErrorIs(t, last, requestmany.ErrTruncated)
	require.ErrorIs(t, last, nats.ErrSlowConsumer)
	assert.Greater(t, seen, 10)
}

func TestRequestsThatAreCutOff(t *testing.T) {
	t.Parallel()
	for want, cut := range map[error]func(context.CancelFunc, *nats.Conn){
		context.Canceled:         func(cancel context.CancelFunc, _ *nats.Conn) { cancel() },
		nats.ErrConnectionClosed: func(_ context.CancelFunc, conn *nats.Conn) { conn.Close() },
	} {
		s := newServer(t)
		script(t, s)
		ctx, cancel := context.WithCancel(t.Context())
		conn := s.Connect(t)
		var last error
		for _, last = range requestmany.RequestOn(ctx, conn, &nats.Msg{Subject: "script", Data: []byte("a")}, requestmany.Stall(5*time.Second)) {
			cut(cancel, conn)
		}
		cancel()
		require.ErrorIs(t, last, want)
	}
}

func TestRequestsThatCannotBeSent(t *testing.T) {
	t.Parallel()
	s := documentedServer(t)
	caller := start(t, core.Config{Conn: login(t, s, "least"), Timeout: time.Second}, requestmany.Config{})
	for subject, want := range map[string]error{
		"tax": nats.ErrNoResponders, "secret": core.ErrForbidden,
		"": core.ErrInvalid, "a b": core.ErrInvalid, "a.*": core.ErrInvalid, strings.Repeat("x", 5000): core.ErrInvalid,
	} {
		_, err := collect(caller.Request(t.Context(), subject, nil, requestmany.Sentinel(requestmany.Empty)))
		require.ErrorIs(t, err, want)
	}
	_, err := collect(start(t, core.Config{}, requestmany.Config{}).Request(t.Context(), "tax", nil))
	require.ErrorIs(t, err, core.ErrUnavailable)
}

func TestARequestStartsAndEndsWithItsLoop(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	script(t, s)
	conn := s.Connect(t, nats.CustomInboxPrefix("mine"))
	_, err := conn.Request("script", []byte("a"), patience) // opens the connection's shared inbox
	require.NoError(t, err)
	var end requestmany.End
	before := conn.Stats().OutMsgs
	replies := requestmany.RequestOn(t.Context(), conn, &nats.Msg{Subject: "script", Data: []byte("header b"), Header: nats.Header{"Word": {"w"}}}, requestmany.Ended(&end))
	for sent := range uint64(2) {
		assert.Equal(t, before+sent, conn.Stats().OutMsgs)
		for msg, err := range replies {
			require.NoError(t, err)
			assert.Equal(t, "w", string(msg.Data))
			assert.True(t, strings.HasPrefix(msg.Subject, "mine."))
			break
		}
		assert.Equal(t, requestmany.EndBreak, end)
		assert.Equal(t, 1, conn.NumSubscriptions())
	}
}
