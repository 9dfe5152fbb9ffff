package cache_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/cache"
	"github.com/patchbay-go/patchbay/plugins/validate"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const patience = 30 * time.Second

var (
	forever   = cache.For(time.Hour)
	dropBySKU = cache.DropOn("topic:price.changed", "sku")
)

// shop answers each run with its number.
type shop struct {
	*core.Host
	cfg    cache.Config
	runs   atomic.Int64
	during func(ctx context.Context, run int) error
}

func (s *shop) serve(opts ...core.RouteOption) patchbaytest.Setup {
	return func(h *core.Host) error {
		s.Host = h
		_, pluginErr := cache.New(h, s.cfg)
		_, err := Price.Add(h, func(ctx context.Context, _ Item) (int, error) {
			run := int(s.runs.Add(1))
			if s.during != nil {
				return run, s.during(ctx, run)
			}
			return run, nil
		}, opts...)
		return errors.Join(pluginErr, err)
	}
}

func (s *shop) get(ctx context.Context, t *testing.T, sku string) int {
	t.Helper()
	run, err := Price.Act(ctx, s.Host, Item{sku}, core.Local(), core.Timeout(patience))
	assert.NoError(t, err)
	return run
}

// hears publishes an event, and waits until the shop's cache has had it.
func (s *shop) hears(t *testing.T, pattern string, event any) {
	t.Helper()
	heard := func() (n int64) {
		for _, r := range s.Routes() {
			if r.Info().Listener {
				n += r.Stats().Calls
			}
		}
		return n
	}
	before := heard()
	require.NoError(t, s.Publish(t.Context(), pattern, event))
	eventually(t, func() bool { return heard() > before })
}

func (s *shop) active() int { return s.Routes()[len(s.Routes())-1].Stats().Active }

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, patience, time.Millisecond)
}

func withAuth(h *core.Host) error {
	_, err := auth.New(h, auth.Config{Secret: core.Secret(strings.Repeat("0123456789abcdef", 2))})
	return err
}

func as(t *testing.T, h *core.Host, subject string, scopes ...string) context.Context {
	signer, _ := auth.From(h)
	token, err := signer.Sign(subject, time.Hour, scopes...)
	require.NoError(t, err)
	return auth.WithToken(t.Context(), token)
}

func TestKeyCoversMessageMetadataAndCaller(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		option core.Option
		want   []int
	}{
		"default": {forever, []int{1, 1, 2, 3, 4, 5}},
		"shared":  {cache.Shared(), []int{1, 1, 2, 1, 3, 4}},
		"by lang": {cache.ByMeta("lang"), []int{1, 1, 2, 3, 4, 1}},
		"by none": {cache.ByMeta(), []int{1, 1, 2, 3, 1, 1}},
	} {
		var s shop
		h := patchbaytest.Host(t, s.serve(forever, c.option), withAuth)
		ann := as(t, h, "ann")
		assert.Equal(t, c.want, []int{
			s.get(ann, t, "A"), s.get(ann, t, "A"), s.get(ann, t, "B"), s.get(as(t, h, "bob"), t, "A"),
			s.get(core.WithMeta(ann, "lang", "de"), t, "A"), s.get(core.WithMeta(ann, "request", "7"), t, "A"),
		}, name)
	}
}

func TestAHitPassesEveryGuard(t *testing.T) {
	t.Parallel()
	var s shop
	var closed atomic.Bool
	errClosed := core.NewError(403, "Closed", "closed")
	acme := core.Define[Item, int]("topic:price,cmd:get,sku:acme")
	h := patchbaytest.Host(t, s.serve(forever, cache.Shared(), auth.Scopes("read"), validate.Request(`{"required":["sku"]}`)), withAuth, func(h *core.Host) error {
		_, pluginErr := validate.New(h, validate.Config{})
		_, err := acme.Add(h, func(ctx context.Context, in Item) (int, error) {
			general, err := acme.Prior(ctx, h, in)
			return general + 100, err
		}, forever, cache.Shared(), core.Use(func(next core.Handler) core.Handler {
			return func(ctx context.Context, req *core.Request) (any, error) {
				if closed.Load() {
					return nil, errClosed
				}
				return next(ctx, req)
			}
		}))
		return errors.Join(pluginErr, err)
	})
	reader := as(t, h, "ann", "read")
	for sku, want := range map[string]int{"acme": 100, "A": 0} {
		first := s.get(reader, t, sku)
		assert.Equal(t, want+int(s.runs.Load()), first)
		assert.Equal(t, first, s.get(as(t, h, "bob", "read"), t, sku))
		_, err := Price.Act(t.Context(), h, Item{sku})
		assert.ErrorIs(t, err, auth.ErrUnauthenticated)
		_, err = Price.Act(as(t, h, "eve"), h, Item{sku})
		assert.ErrorIs(t, err, auth.ErrDenied)
	}
	_, err := Price.Act(reader, h, Item{})
	assert.ErrorIs(t, err, core.ErrInvalid)
	closed.Store(true)
	_, err = Price.Act(reader, h, Item{"acme"})
	assert.ErrorIs(t, err, errClosed)
}

func TestResultsExpireAndErrorsAreNotKept(t *testing.T) {
	t.Parallel()
	s := shop{during: func(_ context.Context, run int) error {
		if run == 2 {
			panic("broken")
		}
		return map[int]error{1: errors.New("broken")}[run]
	}}
	h := patchbaytest.Host(t, s.serve(cache.For(50*time.Millisecond)))
	for range 2 {
		_, err := Price.Act(t.Context(), h, Item{"A"})
		require.Error(t, err)
	}
	assert.Equal(t, 3, s.get(t.Context(), t, "A"))
	eventually(t, func() bool { return s.get(t.Context(), t, "A") == 4 })
}

func TestMissesShareARunAndItsHeaders(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	s := shop{during: func(ctx context.Context, _ int) error {
		core.RequestFrom(ctx).SetReplyHeader("Etag", "7")
		<-release
		return nil
	}}
	h := patchbaytest.Host(t, s.serve(forever))
	var callers sync.WaitGroup
	for range 50 {
		callers.Go(func() {
			var header nats.Header
			run, err := Price.Act(t.Context(), h, Item{"A"}, core.ReplyHeader(&header), core.Timeout(patience))
			assert.NoError(t, err)
			assert.Equal(t, 1, run)
			assert.Equal(t, "7", header.Get("Etag"))
		})
	}
	eventually(t, func() bool { return s.active() == 50 })
	close(release)
	callers.Wait()
	c, _ := cache.From(h)
	assert.EqualValues(t, []int64{49, 1}, []int64{c.Stats().Hits, c.Stats().Misses})
}

func TestACallerThatGivesUpFailsNoOther(t *testing.T) {
	t.Parallel()
	s := shop{during: func(ctx context.Context, run int) error {
		if run == 1 {
			<-ctx.Done()
		}
		return ctx.Err()
	}}
	h := patchbaytest.Host(t, s.serve(forever))
	impatient, cancel := context.WithTimeout(t.Context(), patience)
	var callers sync.WaitGroup
	callers.Go(func() { _, _ = Price.Act(impatient, h, Item{"A"}) })
	eventually(t, func() bool { return s.runs.Load() == 1 })
	callers.Go(func() { assert.Equal(t, 2, s.get(t.Context(), t, "A")) })
	eventually(t, func() bool { return s.active() == 2 })
	cancel()
	callers.Wait()
}

func TestWhatAnEventDrops(t *testing.T) {
	t.Parallel()
	all := []string{"A", "7", ""}
	for event, want := range map[string][]string{
		`{"sku":"A"}`: {"A", ""}, `{"SKU":"\u0041"}`: {"A", ""}, `{"sku":7.0}`: {"7", ""}, `{"sku":"Z"}`: {""},
		`{}`: all, `{"sku":["A"]}`: all, `{"sku":null}`: all,
	} {
		var s shop
		patchbaytest.Host(t, s.serve(forever, dropBySKU, cache.DropOn("topic:sale")))
		dropped := func() (skus []string) {
			for _, sku := range all {
				if before := int(s.runs.Load()); s.get(t.Context(), t, sku) > before {
					skus = append(skus, sku)
				}
			}
			return skus
		}
		require.Equal(t, all, dropped())
		s.hears(t, "topic:price.changed", core.Raw(event))
		assert.Equal(t, want, dropped(), event)
		s.hears(t, "topic:sale", Item{"A"})
		assert.Equal(t, all, dropped())
	}
}

func TestAnEventDropsAFillThatIsUnderWay(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	s := shop{during: func(_ context.Context, run int) error {
		if run == 1 {
			<-release
		}
		return nil
	}}
	patchbaytest.Host(t, s.serve(forever, dropBySKU))
	var early sync.WaitGroup
	early.Go(func() { assert.Equal(t, 1, s.get(t.Context(), t, "A")) })
	eventually(t, func() bool { return s.runs.Load() == 1 })
	s.hears(t, "topic:price.changed", Item{"A"})
	assert.Equal(t, 2, s.get(t.Context(), t, "A"), "a later call does not share the old run")
	close(release)
	early.Wait()
	assert.Equal(t, 2, s.get(t.Context(), t, "A"))
}

func TestNoMiddlewareCanRefuseADrop(t *testing.T) {
	t.Parallel()
	var s shop
	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	h := server.Host(t, "prices", withAuth, s.serve(forever, dropBySKU), func(h *core.Host) error {
		return h.Use(func(next core.Handler) core.Handler {
			return func(ctx context.Context, req *core.Request) (any, error) {
				if core.Meta(ctx, "tenant") == "" {
					return nil, errors.New("the call names no tenant")
				}
				return next(ctx, req)
			}
		})
	})
	admin, ann, listener := server.Host(t, "admin"), core.WithMeta(as(t, h, "ann"), "tenant", "acme"), h.Routes()[0]
	require.True(t, listener.Info().Listener)
	for name, publisher := range map[string]context.Context{"no tenant": t.Context(), "a foreign token": auth.WithToken(ann, "foreign")} {
		stale, heard := s.get(ann, t, "A"), listener.Stats().Calls
		require.NoError(t, Changed.Publish(publisher, admin, Item{"A"}))
		eventually(t, func() bool { return listener.Stats().Calls > heard })
		assert.Greater(t, s.get(ann, t, "A"), stale, name)
	}
}

func TestEveryReplicaDropsAndAReconnectDropsAll(t *testing.T) {
	t.Parallel()
	server := patchbaytest.NewServer(t)
	replicas := []*shop{{}, {}}
	var ann context.Context
	for _, s := range replicas {
		h := server.Host(t, "prices", withAuth, s.serve(forever, dropBySKU), func(h *core.Host) error {
			_, err := Changed.On(h, func(context.Context, Item) error { return nil }, core.Broadcast(), auth.Public())
			return err
		})
		if ann == nil { // a token of another second would be another key
			ann = as(t, h, "ann")
		}
		require.Equal(t, []int{1, 2, 1}, []int{s.get(ann, t, "A"), s.get(ann, t, "B"), s.get(ann, t, "A")})
	}
	require.NoError(t, Changed.Publish(t.Context(), server.Host(t, "admin"), Item{"A"}))
	for _, s := range replicas {
		eventually(t, func() bool { return s.get(ann, t, "A") == 3 })
		assert.Equal(t, 2, s.get(ann, t, "B"))
	}
	server.Restart()
	for _, s := range replicas {
		eventually(t, func() bool {
			run := s.get(ann, t, "B")
			return run > 2 && s.get(ann, t, "B") == run
		})
	}
}

func TestALostEventDropsAll(t *testing.T) {
	t.Parallel()
	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	var s shop
	stuck, release := context.WithCancel(t.Context())
	defer release()
	cfg := core.Config{Name: "prices", Conn: server.Connect(t), Limits: core.Limits{Bytes: 64 << 10}}
	h := patchbaytest.Start(t, cfg, s.serve(forever, dropBySKU), func(h *core.Host) error {
		return h.Use(func(next core.Handler) core.Handler {
			return func(ctx context.Context, req *core.Request) (any, error) {
				if req.Kind == core.KindEvent {
					<-stuck.Done()
				}
				return next(ctx, req)
			}
		})
	})
	admin, listener := server.Host(t, "admin"), h.Routes()[0]
	require.True(t, listener.Info().Listener)
	require.Equal(t, []int{1, 1}, []int{s.get(t.Context(), t, "A"), s.get(t.Context(), t, "A")})
	large := Item{strings.Repeat("B", 512<<10)}
	eventually(t, func() bool {
		return assert.NoError(t, Changed.Publish(t.Context(), admin, large)) && listener.Stats().Dropped > 0
	})
	eventually(t, func() bool {
		run := s.get(t.Context(), t, "A")
		return run > 1 && s.get(t.Context(), t, "A") == run
	})
}

func TestBytesAreBounded(t *testing.T) {
	t.Parallel()
	var c *cache.Cache
	h := patchbaytest.Host(t, func(h *core.Host) (err error) {
		_, addErr := h.Add("topic:page", func(context.Context, *core.Request) (any, error) { return strings.Repeat("x", 10_000), nil }, forever, dropBySKU)
		c, err = cache.New(h, cache.Config{MaxBytes: 100_000})
		return errors.Join(addErr, err)
	})
	for i := range 200 {
		require.NoError(t, h.Act(t.Context(), "topic:page", Item{fmt.Sprint(i)}, nil))
	}
	stats := c.Stats()
	assert.LessOrEqual(t, stats.Bytes, core.Size(100_000))
	assert.InDelta(t, 6, stats.Entries, 3)
}

func TestRulesFromTheFile(t *testing.T) {
	t.Parallel()
	s := shop{cfg: cache.Config{Routes: []cache.Rule{
		{Pattern: "cmd:get,topic:price", For: time.Hour, DropOn: []cache.Drop{{Event: "topic:price.changed", Fields: []string{"sku"}}}},
	}}}
	patchbaytest.Host(t, s.serve())
	assert.Equal(t, s.get(t.Context(), t, "A"), s.get(t.Context(), t, "A"))
	s.hears(t, "topic:price.changed", Item{"A"})
	assert.Equal(t, 2, s.get(t.Context(), t, "A"))
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	h := patchbaytest.Host(t)
	_, err := Price.Add(h, price, forever)
	assert.ErrorContains(t, err, `needs the plugin "cache"`)

	h = patchbaytest.Host(t, func(h *core.Host) error {
		_, err := cache.New(h, cache.Config{MaxBytes: -1, Routes: []cache.Rule{{Pattern: "topic:a"}, {Pattern: "topic:a"}}})
		assert.ErrorContains(t, err, "max_bytes")
		assert.ErrorContains(t, err, "listed twice")
		_, err = cache.New(h, cache.Config{})
		return err
	})
	_, err = Price.Add(h, price, dropBySKU)
	assert.ErrorContains(t, err, "cache.For")
	_, err = Price.Add(h, price, forever, cache.DropOn("price.changed"))
	assert.ErrorContains(t, err, "the event that drops results")
	_, err = Changed.On(h, func(context.Context, Item) error { return nil }, forever)
	assert.ErrorContains(t, err, "not an action")
}
