// Package cache keeps the results of actions in each replica's memory, until
// their time is up or an event drops them.
package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/internal/answer"
)

const pluginID = "cache"

// lossInterval is how often the listeners are asked whether they have lost events.
const lossInterval = 100 * time.Millisecond

// Plugin enables the package under the ID "cache".
var Plugin = core.Plugin[Config, *Cache]{
	ID: pluginID, Summary: "Keeps the results of actions, until their time is up or an event drops them", New: New,
}

// Cache holds the results of one host's actions.
type Cache struct {
	host     *core.Host
	maxBytes core.Size
	rules    answer.Rules[Rule]
	events   listeners
	routes   atomic.Uint64 // numbers them

	entries atomic.Pointer[otter.Cache[key, *entry]] // set while the host is started
	// period is the tag of all that has been stored since the host last missed events.
	// It is nil, and the cache is passed by, while it may be missing some.
	period atomic.Pointer[tag]

	mu      sync.Mutex
	filling map[key]*entry

	stopWatching func()
	hits, misses atomic.Int64
}

// New adds the plugin to a host that has not started.
func New(host *core.Host, cfg Config) (*Cache, error) {
	c := &Cache{host: host, maxBytes: cmp.Or(cfg.MaxBytes, 64<<20), rules: answer.Rules[Rule]{}, filling: map[key]*entry{}}
	var problems []error
	if cfg.MaxBytes < 0 {
		problems = append(problems, errors.New("max_bytes cannot be negative"))
	}
	for i, rule := range cfg.Routes {
		if err := errors.Join(rule.check(), c.rules.Add(rule.Pattern, rule)); err != nil {
			problems = append(problems, fmt.Errorf("routes[%d] (%s): %w", i, rule.Pattern, err))
		}
	}
	if err := errors.Join(problems...); err != nil {
		return nil, fmt.Errorf("cache: %w", err)
	}
	if err := core.Decorate(host, c); err != nil {
		return nil, err
	}
	if err := host.Hook(core.Hook{Name: pluginID, Serve: dropping, Stage: driver.StageObserve, Blind: true}); err != nil {
		return nil, err
	}
	return c, host.Hook(core.Hook{
		Name: pluginID, Start: c.start, Open: c.open, Close: c.close, Stop: c.stop, Route: c.claim,
		Serve: c.serve, Stage: driver.StageAnswer, Blind: true, Enforces: pluginID,
	})
}

// From returns the host's plugin, if it has one.
func From(host *core.Host) (*Cache, bool) { return core.Decoration[*Cache](host) }

// Stats is what a cache has done so far.
type Stats struct {
	// Hits got a kept result or shared another call's run. Misses ran the handler.
	Hits, Misses int64
	// Entries and Bytes include dropped results whose memory has not been reused yet.
	Entries int
	Bytes   core.Size
}

// Stats returns the counts of all routes together.
func (c *Cache) Stats() Stats {
	s := Stats{Hits: c.hits.Load(), Misses: c.misses.Load()}
	if entries := c.entries.Load(); entries != nil {
		entries.CleanUp()
		s.Entries, s.Bytes = entries.EstimatedSize(), core.Size(entries.WeightedSize())
	}
	return s
}

func (c *Cache) claim(route *core.Route) ([]core.RouteOption, error) {
	info := route.Info()
	var configured Rule
	if !info.Listener {
		configured = c.rules[info.Pattern]
	}
	rule, wanted, err := ruleOf(route, configured)
	if !wanted {
		return nil, nil
	}
	a := &action{Rule: rule, number: c.routes.Add(1)}
	opts, unfit := answer.Claim(info, a)
	if err = cmp.Or(unfit, err); err != nil {
		return nil, core.ErrInvalid.Withf("%s cannot be cached: %w", info.Pattern, err)
	}
	for _, d := range rule.DropOn {
		index, err := c.events.indexFor(c.host, d)
		if err != nil {
			return nil, err
		}
		a.indexes = append(a.indexes, index)
	}
	return opts, nil
}

func (c *Cache) start(context.Context) error {
	entries, err := otter.New(&otter.Options[key, *entry]{
		MaximumWeight:    uint64(c.maxBytes),
		Weigher:          func(_ key, e *entry) uint32 { return e.weight() },
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[key, *entry]) time.Duration { return e.Value.lifetime }),
		OnAtomicDeletion: func(e otter.DeletionEvent[key, *entry]) { e.Value.release() },
	})
	c.entries.Store(entries)
	return err
}

// open starts to use the cache, since the listeners are now served.
func (c *Cache) open(context.Context) error {
	c.rules.WarnOfUnused(c.host, pluginID)
	conn := c.host.Conn()
	var changes chan nats.Status
	if conn != nil {
		changes = conn.StatusChanged()
	}
	if conn == nil || conn.IsConnected() {
		c.period.Store(new(tag))
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() { c.watch(ctx, changes) })
	c.stopWatching = func() {
		cancel()
		watching.Wait()
		if conn != nil {
			conn.RemoveStatusListener(changes)
		}
	}
	return nil
}

// watch drops everything when events go missing: the connection breaks, or a listener has no room for one.
func (c *Cache) watch(ctx context.Context, changes <-chan nats.Status) {
	look := time.NewTicker(lossInterval)
	defer look.Stop()
	var lost int64
	for {
		select {
		case <-ctx.Done():
			return
		case <-changes:
		case <-look.C:
			before := lost
			if lost = c.events.lost(); lost == before {
				continue
			}
		}
		if c.suspend(); c.hearsEvents(ctx) {
			c.period.Store(new(tag))
		}
	}
}

// hearsEvents waits until the server has the subscriptions, and gives up when the connection is down.
func (c *Cache) hearsEvents(ctx context.Context) bool {
	if c.host.Conn() == nil {
		return true
	}
	for conn := c.host.Driver().Conn(); ctx.Err() == nil && conn.IsConnected(); {
		if conn.Sync(ctx) == nil {
			return true
		}
	}
	return false
}

func (c *Cache) suspend() {
	if period := c.period.Swap(nil); period != nil {
		period.dropped.Store(true)
	}
	c.entries.Load().InvalidateAll()
}

func (c *Cache) close(context.Context) error {
	c.stopWatching()
	c.suspend()
	return nil
}

func (c *Cache) stop(context.Context) error {
	c.entries.Load().StopAllGoroutines()
	return nil
}
