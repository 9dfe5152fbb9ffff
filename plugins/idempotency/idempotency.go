// Package idempotency gives a retried call the result of the first, on any
// replica. It keeps the results in JetStream's key-value store.
package idempotency

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/internal/answer"
)

const pluginID = "idempotency"

// Plugin enables the package under the ID "idempotency".
var Plugin = core.Plugin[Config, *Keys]{
	ID: pluginID, Summary: "Gives a retried call the result of the first, on any replica", New: New,
}

// The NATS headers of a call with a key. The gateway uses the same names in HTTP.
const (
	// HeaderKey holds the key.
	HeaderKey = "Idempotency-Key"
	// HeaderReplayed is "true" on a reply that repeats an earlier call's.
	HeaderReplayed = "Idempotent-Replayed"
)

// How a call with a key is refused, for errors.Is.
var (
	// ErrMismatch means that the key has been used with another message.
	ErrMismatch = core.NewError(422, "IdempotencyMismatch", "the idempotency key was used with another message")
	// ErrInterrupted means that the first call with the key started but left no result.
	// It may have had all, some or none of its effects.
	ErrInterrupted = core.NewError(409, "IdempotencyInterrupted", "the first call with this idempotency key was interrupted, and its outcome is unknown")
)

// Config is the plugin's settings. The zero value is the default.
type Config struct {
	Bucket   string        `json:"bucket" default:"PATCHBAY_IDEMPOTENCY" doc:"The key-value bucket. One that exists is never altered."`
	Replicas int           `json:"replicas" default:"3, or as many as the cluster allows" doc:"Copies of the bucket."`
	MaxBytes core.Size     `json:"max_bytes" default:"no limit" doc:"Size at which the bucket refuses calls with new keys."`
	Timeout  time.Duration `json:"timeout" default:"1m" doc:"How long a call with a key can run on after its caller's deadline."`
	Lease    time.Duration `json:"lease" default:"10s" doc:"How long a replica that runs a call can be silent before the call counts as interrupted."`
	Routes   []Rule        `json:"routes" doc:"Actions that honour keys. A rule's keep replaces the one in code."`
}

// Rule gives one action the package's options from a config file.
type Rule struct {
	Pattern string        `json:"pattern" doc:"The action's pattern."`
	Keep    time.Duration `json:"keep" doc:"How long a result is kept."`
	Rerun   bool          `json:"rerun" doc:"Runs an interrupted call again when it is retried."`
}

type (
	keepFor time.Duration
	rerun   struct{}
)

var guard = driver.Guard{Name: pluginID}

// Keep makes an action honour keys, and keeps each result for d, rounded up to
// a second. A host without the plugin refuses to serve the action.
func Keep(d time.Duration) core.Option { return core.Attach(keepFor(d), guard) }

// Rerun lets a retry run the handler again after an interrupted call, in place of
// ErrInterrupted. It is for a handler that can tell what an earlier run has done.
func Rerun() core.Option { return core.Attach(rerun{}, guard) }

// Key names a call with up to 255 bytes, such as a UUID, so that a retry with the same
// key gets its result. With "" the call has no key. The calling host does not need the plugin.
func Key(key string) core.CallOption { return core.Header(HeaderKey, key) }

// KeyFrom returns the key of the call that a handler serves, or "".
func KeyFrom(ctx context.Context) string {
	if req := core.RequestFrom(ctx); req != nil {
		return req.Header.Get(HeaderKey)
	}
	return ""
}

// maxLate is how many outcomes can wait for a store that is away.
const maxLate = 1024

// Keys honours the idempotency keys of one host's calls.
type Keys struct {
	host  *core.Host
	cfg   Config
	rules answer.Rules[Rule]
	store store

	life context.Context // ends when the host stops
	end  context.CancelFunc

	// Outcomes that wait for the store.
	mu       sync.Mutex // orders late.Go and the end of life
	late     sync.WaitGroup
	lateRoom chan struct{}
}

// New adds the plugin to a host that has not started.
func New(host *core.Host, cfg Config) (*Keys, error) {
	cfg.Bucket, cfg.Timeout, cfg.Lease = cmp.Or(cfg.Bucket, "PATCHBAY_IDEMPOTENCY"), cmp.Or(cfg.Timeout, time.Minute), cmp.Or(cfg.Lease, 10*time.Second)
	k := &Keys{host: host, cfg: cfg, rules: answer.Rules[Rule]{}, lateRoom: make(chan struct{}, maxLate)}
	var problems []error
	refuse := func(bad bool, format string, args ...any) {
		if bad {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	refuse(!bucketName.MatchString(cfg.Bucket), "bucket must be letters, digits, - and _")
	refuse(cfg.Replicas < 0 || cfg.Replicas > 5, "replicas must be from 1 to 5")
	refuse(cfg.MaxBytes < 0 || cfg.Timeout < 0, "max_bytes and timeout cannot be negative")
	refuse(cfg.Lease < 100*time.Millisecond, "lease must be at least 100ms")
	for i, rule := range cfg.Routes {
		err := k.rules.Add(rule.Pattern, rule)
		refuse(err != nil, "routes[%d] (%s): %w", i, rule.Pattern, err)
		refuse(rule.Keep < 0, "routes[%d] (%s): keep cannot be negative", i, rule.Pattern)
	}
	if err := errors.Join(problems...); err != nil {
		return nil, fmt.Errorf("idempotency: %w", err)
	}
	if err := core.Decorate(host, k); err != nil {
		return nil, err
	}
	k.life, k.end = context.WithCancel(context.Background())
	return k, host.Hook(core.Hook{
		Name: pluginID, Start: k.start, Open: k.open, Stop: k.stop, Route: k.claim,
		Serve: k.serve, Stage: driver.StageAnswer, Blind: true, Enforces: pluginID,
	})
}

// From returns the host's plugin, if it has one.
func From(host *core.Host) (*Keys, bool) { return core.Decoration[*Keys](host) }

// action is a route that honours keys.
type action struct {
	Rule
	// scope is what its keys belong to. Other services can have a local route with its pattern.
	scope string
}

func (k *Keys) claim(route *core.Route) ([]core.RouteOption, error) {
	info := route.Info()
	rule, configured := k.rules[info.Pattern]
	if (!configured || info.Listener) && !slices.ContainsFunc(info.Guards, func(g driver.Guard) bool { return g.Name == pluginID }) {
		return nil, nil
	}
	keep, _ := core.Attached[keepFor](route)
	_, again := core.Attached[rerun](route)
	a := &action{Rule{info.Pattern, cmp.Or(rule.Keep, time.Duration(keep)), rule.Rerun || again}, info.Pattern}
	if info.Local {
		a.scope = k.host.Name() + " " + a.scope
	}
	opts, err := answer.Claim(info, a)
	if err == nil && a.Keep <= 0 {
		err = errors.New("it needs a positive time to keep results, from idempotency.Keep or the setting keep")
	}
	if err != nil {
		return nil, core.ErrInvalid.Withf("%s cannot honour idempotency keys: %w", info.Pattern, err)
	}
	return append(opts, core.Attach(guard)), nil
}

func (k *Keys) start(ctx context.Context) error { return k.store.open(ctx, k.host, k.cfg) }

func (k *Keys) open(context.Context) error {
	k.rules.WarnOfUnused(k.host, pluginID)
	return nil
}

// stop cancels the calls that the host has given up waiting for, and the writes that are still being tried.
func (k *Keys) stop(context.Context) error {
	k.mu.Lock()
	k.end()
	k.mu.Unlock()
	k.late.Wait()
	return nil
}
