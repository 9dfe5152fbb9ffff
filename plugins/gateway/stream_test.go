package gateway_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

type feed struct {
	N    int    `json:"n"`
	Then string `json:"then,omitempty"`
}

var (
	feedRoutes = routes{{Method: "GET", Path: "/feed", Pattern: "topic:t,cmd:feed"}, {Method: "GET", Path: "/wait", Pattern: "topic:t,cmd:wait"}}
	endOfFeed  = "event: end\ndata: {}\n\n"
)

// feeds reports on progress when a handler that has no end of its own starts, with nil, and ends.
func feeds(progress chan error) setup {
	return func(h *core.Host) error {
		wait := func(ctx context.Context) error {
			progress <- nil
			<-ctx.Done()
			progress <- ctx.Err()
			return ctx.Err()
		}
		many, _ := requestmany.From(h)
		_, err := requestmany.DefineStream[feed, string]("topic:t,cmd:feed").Add(many, func(ctx context.Context, in feed, send func(string) error) (err error) {
			for i := 0; i < in.N && err == nil; i++ {
				err = send("a\n\nevent: end")
			}
			switch in.Then {
			case "refuse":
				return core.NewError(409, "Taken", "taken")
			case "fail":
				return errors.New("hunter2")
			case "wait":
				return wait(ctx)
			case "flood":
				for err == nil {
					err = send(strings.Repeat("x", 64<<10))
				}
				progress <- err
			}
			return err
		})
		return errors.Join(err, adds("topic:t,cmd:wait", func(ctx context.Context, _ *core.Request) (any, error) { return nil, wait(ctx) })(h))
	}
}

const event = `data: "a\n\nevent: end"` + "\n\n"

func TestStreamsBecomeEvents(t *testing.T) {
	bothWays(t, gateway.Config{Routes: feedRoutes}, []setup{feeds(nil)}, func(c client) {
		got := c.do("GET /feed?n=3000", "")
		assert.Equal(c, "text/event-stream", got.header.Get("Content-Type"))
		assert.Equal(c, strings.Repeat(event, 3000)+endOfFeed, got.body)
		assert.Equal(c, endOfFeed, c.do("GET /feed", "").body)
		assert.Equal(c, http.StatusConflict, c.do("GET /feed?then=refuse", "").status)
		assert.Equal(c, http.StatusOK, c.do("HEAD /feed?n=1000000000", "").status)
		assert.Equal(c, event+"event: error\n"+`data: {"type":"about:blank","title":"Internal Server Error","status":500}`+"\n\n", c.do("GET /feed?n=1&then=fail", "").body)
	})
}

func TestARouteThatMistakesAStreamIsNotTheClientsFault(t *testing.T) {
	cfg := gateway.Config{Routes: routes{{Path: "/any", Pattern: "topic:t", Steer: []string{"*"}}, {Path: "/rate", Pattern: rate, Stream: true}, {Path: "/file", Pattern: rate, Upload: true}}}
	bothWays(t, cfg, []setup{feeds(nil), named("topic:t"), named(rate)}, func(c client) {
		for _, path := range []string{"/any?cmd=feed", "/rate", "/file"} {
			assert.JSONEq(c, `{"type":"about:blank","title":"Bad Gateway","status":502}`, c.do("POST "+path, "").body, path)
		}
	})
}

func TestAClosedConnectionCancelsTheCall(t *testing.T) {
	t.Parallel()
	s, progress := patchbaytest.NewServer(t), make(chan error, 2)
	s.Host(t, "service", streaming, feeds(progress))
	c := clientOf(t, s.Host(t, "gateway", exposing(gateway.Config{Routes: feedRoutes})))
	for _, request := range []string{"GET /wait", "GET /feed?then=wait"} {
		ctx, leave := context.WithCancel(t.Context())
		go func() {
			if resp, err := c.open(ctx, request, ""); err == nil {
				<-ctx.Done()
				resp.Body.Close()
			}
		}()
		require.NoError(t, <-progress)
		leave()
		require.ErrorIs(t, <-progress, context.Canceled, request)
	}
}

func TestAClientThatStopsReadingIsDropped(t *testing.T) {
	t.Parallel()
	progress := make(chan error, 1)
	c := clientOf(t, patchbaytest.Host(t, exposing(gateway.Config{Routes: feedRoutes, IOTimeout: time.Second}), feeds(progress)))
	resp, err := c.open(t.Context(), "GET /feed?then=flood", "")
	require.NoError(t, err)
	defer resp.Body.Close()
	require.ErrorIs(t, <-progress, context.Canceled)
}

func TestAQuietStreamOpensAndOutlastsTheLimitsUntilStop(t *testing.T) {
	t.Parallel()
	progress := make(chan error, 2)
	cfg := gateway.Config{Routes: feedRoutes, Timeout: time.Second, IOTimeout: time.Second}
	c := clientOf(t, patchbaytest.Host(t, exposing(cfg), feeds(progress)))
	resp, err := c.open(t.Context(), "GET /feed?then=wait", "")
	require.NoError(t, err)
	defer resp.Body.Close()
	events := bufio.NewReader(resp.Body)
	line, err := events.ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, ":\n", line)

	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
	defer cancel()
	require.NoError(t, c.host.Stop(ctx))
	rest, err := io.ReadAll(events)
	require.NoError(t, err)
	assert.Equal(t, "\nevent: error\n"+`data: {"type":"about:blank","title":"Service Unavailable","status":503}`+"\n\n", string(rest))
}

func TestEventsOutliveTheHostsTimeout(t *testing.T) {
	t.Parallel()
	const timeout, count = time.Second, 15
	c := clientOf(t, patchbaytest.Start(t, core.Config{Timeout: timeout}, exposing(gateway.Config{Routes: feedRoutes}), func(h *core.Host) error {
		many, _ := requestmany.From(h)
		_, err := many.AddStream("topic:t,cmd:feed", func(ctx context.Context, _ *core.Request, send func(any) error) (err error) {
			gateway.SetHeader(ctx, "Link", "</next>")
			for i := 0; i < count && err == nil; i++ {
				time.Sleep(timeout / 10)
				err = send(1)
			}
			return err
		})
		return err
	}))
	got := c.do("GET /feed", "")
	assert.Equal(t, strings.Repeat("data: 1\n\n", count)+endOfFeed, got.body)
	assert.Equal(t, []string{"</next>"}, got.header["Link"])
}
