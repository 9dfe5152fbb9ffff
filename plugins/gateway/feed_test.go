package gateway_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/gateway"
)

// watcher reads server-sent events as EventSource does.
type watcher struct {
	*testing.T
	lines  *bufio.Reader
	close  func()
	lastID string
}

// watch returns once the gateway has taken the viewer in.
func (c client) watch(path string, headers ...string) *watcher {
	c.Helper()
	// This limit is for all that the viewer reads.
	ctx, cancel := context.WithTimeout(c.Context(), 10*patience)
	resp, err := c.open(ctx, "GET "+path, "", headers...) //nolint:bodyclose // the context closes it
	c.Cleanup(cancel)
	require.NoError(c, err)
	require.Equal(c, "200 text/event-stream", fmt.Sprint(resp.StatusCode, " ", resp.Header.Get("Content-Type")))
	w := &watcher{T: c.T, lines: bufio.NewReader(resp.Body), close: cancel}
	require.Empty(c, w.block())
	return w
}

// block returns the next event's data, after its name if it has one, or "EOF".
func (w *watcher) block() (text string) {
	for {
		line, err := w.lines.ReadString('\n')
		if err == io.EOF { //nolint:errorlint // as io.Reader defines it
			return "EOF"
		}
		require.NoError(w, err)
		switch field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); field {
		case "":
			return text
		case "id":
			w.lastID = value
		case "event":
			text += value + " "
		case "data":
			text += value
		}
	}
}

func (w *watcher) next() (text string) {
	for text == "" {
		text = w.block()
	}
	return text
}

func TestAFeedOfEventsIsFilteredByPathAndClaims(t *testing.T) {
	t.Parallel()
	cfg := gateway.Config{Routes: routes{
		{Path: "/tickets/{id}", Events: "topic:changed.{tenant},kind:open", Claims: byTenant, Scopes: []string{"watch"}},
		{Path: "/all/{tenant}", Events: "topic:changed.{tenant},kind:open", Public: true},
	}}
	s := patchbaytest.NewServer(t)
	alone := patchbaytest.Host(t, exposing(cfg), guarded)
	for publisher, gateways := range map[*core.Host][]*core.Host{
		alone: {alone}, s.Host(t, "tickets"): {s.Host(t, "gateway", exposing(cfg), guarded), s.Host(t, "gateway", guarded, exposing(cfg))},
	} {
		watching := acme
		watching.Scopes = []string{"watch"}
		var one, all []*watcher
		for _, h := range gateways {
			c := clientOf(t, h)
			assert.Equal(t, http.StatusUnauthorized, c.do("GET /tickets/7", "").status)
			assert.Equal(t, http.StatusForbidden, c.do("GET /tickets/7?access_token="+c.token(acme), "").status)
			assert.Equal(t, http.StatusBadRequest, c.do("GET /all/*", "").status)
			assert.Equal(t, http.StatusOK, c.do("HEAD /all/acme", "").status)
			one = append(one, c.watch("/tickets/7?tenant=other&access_token="+c.token(watching)), c.watch("/tickets/7", "Authorization", "Bearer "+c.token(watching)))
			all = append(all, c.watch("/all/other"))
		}
		for _, event := range [][2]string{
			{"changed.other,kind:open", `{"id":7}`}, {"changed.acme,kind:open", `{"id":8}`}, {"changed.acme,kind:shut", `{"id":7}`},
			{"changed.acme,kind:open", `{"n":1}`}, {"changed.acme,kind:open", "{\"id\":\n\n7}"}, {"changed.acme,kind:open", `{"ID":"7"}`},
		} {
			require.NoError(t, publisher.Publish(t.Context(), "topic:"+event[0], core.Raw(event[1])))
		}
		for _, w := range one {
			assert.JSONEq(t, `{"kind":"open","id":7}`, w.next())
			assert.JSONEq(t, `{"kind":"open","ID":"7"}`, w.next())
		}
		for _, w := range all {
			assert.JSONEq(t, `{"kind":"open","id":7}`, w.next())
		}
	}
}

func TestAViewerLastsUntilItsTokenExpiresOrTheGatewayStops(t *testing.T) {
	t.Parallel()
	cfg := gateway.Config{MaxViewers: 2, Routes: routes{{Path: "/news", Events: "topic:news"}}}
	c := clientOf(t, patchbaytest.Host(t, guarded, exposing(cfg)))
	lasting := "/news?access_token=" + c.token(acme)
	first, second := c.watch(lasting), c.watch(lasting)
	got := c.do("GET "+lasting, "")
	assert.Equal(t, "429 1", fmt.Sprint(got.status, " ", got.header.Get("Retry-After")))
	second.close()
	require.Eventually(t, func() bool { return c.do("HEAD "+lasting, "").status == http.StatusOK }, patience, tick)

	require.Eventually(t, func() bool { // the place of the HEAD request may not be free yet
		got = c.do("GET /news?access_token="+c.token(auth.Claims{Expires: time.Now().Add(2 * time.Second)}), "")
		return got.status == http.StatusOK
	}, patience, tick)
	assert.Regexp(t, `event: error\ndata: .*"status":401.*has expired`, got.body)

	require.NoError(t, c.host.Stop(t.Context()))
	assert.Equal(t, "EOF", first.next())
}

func TestAViewerOfEventsThatFallsBehindIsTold(t *testing.T) {
	t.Parallel()
	c := clientOf(t, patchbaytest.Host(t, exposing(gateway.Config{Routes: routes{{Path: "/news", Events: "topic:news", Public: true}}})))
	slow, quick := c.watch("/news"), c.watch("/news")
	const count = 200 // more than the sockets hold
	for n := range count {
		text := fmt.Sprintf(`{"n":%d,"pad":"%s"}`, n, strings.Repeat("x", 100<<10))
		require.NoError(t, c.host.Publish(t.Context(), "topic:news", core.Raw(text)))
		require.True(t, text == quick.next())
	}
	n, text := 0, slow.next()
	for ; strings.HasPrefix(text, fmt.Sprintf(`{"n":%d,`, n)); n++ {
		text = slow.next()
	}
	assert.Regexp(t, `^error .*"name":"Behind"`, text)
	require.Eventually(t, func() bool { return c.Buffered() == 0 }, patience, tick)
}

// store is a stream of tickets' changes.
type store struct {
	*testing.T
	jetstream.JetStream
}

func storeOn(t *testing.T, s *patchbaytest.Server) store {
	js, err := jetstream.New(s.Connect(t))
	require.NoError(t, err)
	return store{t, js}
}

func (s store) create() jetstream.Stream {
	stream, err := s.CreateStream(s.Context(), jetstream.StreamConfig{Name: "T", Subjects: []string{"tickets.>"}})
	require.NoError(s, err)
	return stream
}

func (s store) add(subject string, bodies ...string) {
	for _, body := range bodies {
		_, err := s.Publish(s.Context(), subject, []byte(body))
		require.NoError(s, err)
	}
}

var durableRoutes = gateway.Config{Routes: routes{
	{Path: "/{tenant}/{id}", Durable: "tickets.{tenant}", Public: true}, {Path: "/all", Durable: "tickets.>", Public: true},
}}

func TestADurableFeedResumes(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	js, c := storeOn(t, s), clientOf(t, s.Host(t, "gateway", exposing(durableRoutes)))
	early := c.watch("/acme/7")
	beforeTheStream := early.lastID
	stream := js.create()
	js.add("tickets.acme", `{"id":7,"n":1}`)
	assert.Equal(t, `{"id":7,"n":1}`, early.next())

	quiet := c.watch("/acme/7")
	quiet.close()
	js.add("tickets.other", `{"id":7}`)
	js.add("tickets.acme", `{"id":8}`, `{"id":7,"n":2}`, `{"id":7,"n":3}`)
	assert.Equal(t, `{"id":7,"n":2}`, early.next(), "it starts with what is new")
	second := early.lastID

	other := clientOf(t, s.Host(t, "gateway", exposing(durableRoutes)))
	viewers := map[*watcher]int{
		other.watch("/acme/7", "Last-Event-ID", beforeTheStream): 1, other.watch("/acme/7", "Last-Event-ID", quiet.lastID): 2,
		other.watch("/acme/7?last_event_id=" + second): 3, other.watch("/acme/7"): 4, early: 3,
	}
	js.add("tickets.acme", `{"id":7,"n":4}`)
	for w, from := range viewers {
		for n := from; n <= 4; n++ {
			assert.Equal(t, fmt.Sprintf(`{"id":7,"n":%d}`, n), w.next())
		}
	}
	assert.Equal(t, http.StatusBadRequest, c.do("GET /all", "", "Last-Event-ID", "x").status)

	all := c.watch("/all", "Last-Event-ID", early.lastID)
	js.add("tickets.acme", "not\n\nJSON")
	assert.Equal(t, `"bm90CgpKU09O"`, all.next())

	require.NoError(t, stream.Purge(t.Context(), jetstream.WithPurgeSequence(5)))
	late := other.watch("/acme/7", "Last-Event-ID", quiet.lastID)
	assert.Equal(t, "gap {}", late.next())
	assert.Equal(t, `{"id":7,"n":3}`, late.next())

	require.NoError(t, js.DeleteStream(t.Context(), "T"))
	js.create()
	js.add("tickets.acme", `{"id":7,"n":5}`)
	for _, w := range []*watcher{early, c.watch("/acme/7", "Last-Event-ID", early.lastID)} {
		assert.Equal(t, "gap {}", w.next(), "the stream is another one")
		assert.Equal(t, `{"id":7,"n":5}`, w.next())
	}
}

func TestADurableViewerMissesNothingWhenSlowOrAcrossARestart(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	js := storeOn(t, s)
	js.create()
	c := clientOf(t, s.Host(t, "gateway", exposing(durableRoutes)))
	slow, quick := c.watch("/all"), c.watch("/all")
	const count = 200 // more than the sockets hold
	text := func(n int) string { return fmt.Sprintf(`{"n":%d,"pad":"%s"}`, n, strings.Repeat("x", 100<<10)) }
	for n := range count {
		js.add("tickets.acme", text(n))
		require.True(t, text(n) == quick.next())
	}
	for n := range count {
		require.True(t, text(n) == slow.next(), n)
	}

	for n := range 3000 {
		_, err := js.PublishAsync("tickets.acme", fmt.Appendf(nil, `{"id":%d,"n":%d}`, n%2, n))
		require.NoError(t, err)
	}
	before := slow.lastID
	for range 3000 {
		require.Equal(t, quick.next(), slow.next())
	}
	late := c.watch("/acme/1", "Last-Event-ID", before)
	for n := 1; n < 3000; n += 2 {
		require.Equal(t, fmt.Sprintf(`{"id":1,"n":%d}`, n), late.next())
	}

	s.Restart()
	storeOn(t, s).add("tickets.acme", "1", "2")
	assert.Equal(t, "1 2 1 2", strings.Join([]string{slow.next(), slow.next(), quick.next(), quick.next()}, " "))
}

func TestADurableFeedNeedsOneStreamForItsWholeSubject(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	_, err := storeOn(t, s).CreateStream(t.Context(), jetstream.StreamConfig{Name: "T", Subjects: []string{"tickets.acme"}})
	require.NoError(t, err)
	var log record
	c := clientOf(t, patchbaytest.Start(t, core.Config{Conn: s.Connect(t), Logger: log.logger()}, exposing(durableRoutes)))
	assert.Equal(t, http.StatusServiceUnavailable, c.do("GET /all", "").status)
	assert.Eventually(t, log.has("streams.subjects"), patience, tick)
}
