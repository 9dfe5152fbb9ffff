package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/bench/internal/orders"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/resilience"
	"github.com/patchbay-go/patchbay/plugins/telemetry"
	"github.com/patchbay-go/patchbay/plugins/validate"
)

// feature is something that a mode turns on, with its default settings.
type feature uint

const (
	withTelemetry feature = 1 << iota
	withAuth
	withValidate
	withResilience
	withDeadline
	withMetadata
	withMiddleware
	withSpecialCase
)

type mode struct {
	name     string
	features feature
}

var modes = []mode{
	{"bare", 0},
	{"production", withTelemetry | withAuth | withValidate | withResilience | withDeadline},
	{"validate", withValidate}, {"auth", withAuth}, {"telemetry", withTelemetry}, {"resilience", withResilience},
	{"deadline", withDeadline}, {"metadata", withMetadata}, {"middleware", withMiddleware}, {"special-case", withSpecialCase},
}

func (m mode) has(f feature) bool { return m.features&f != 0 }

// start starts one side's host, after setup has added what the work needs.
func (m mode) start(role, url string, setup func(*core.Host) error) (*core.Host, error) {
	nc, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	host, err := core.New(core.Config{Name: m.name + "-" + role, Conn: nc})
	if err != nil {
		return nil, err
	}
	var errs [5]error
	if m.has(withTelemetry) {
		_, errs[0] = telemetry.New(host, telemetry.Config{Listen: telemetry.Off})
	}
	if m.has(withAuth) {
		_, errs[1] = auth.New(host, auth.Config{Secret: core.Secret(fmt.Sprintf("%x", sha256.Sum256([]byte(url))))})
	}
	if m.has(withValidate) {
		_, errs[2] = validate.New(host, validate.Config{})
	}
	if m.has(withResilience) {
		_, errs[3] = resilience.New(host, resilience.Config{})
	}
	if m.has(withMiddleware) {
		errs[4] = host.Use(func(next core.Handler) core.Handler {
			return func(ctx context.Context, req *core.Request) (any, error) { return next(ctx, req) }
		})
	}
	if err := errors.Join(errors.Join(errs[:]...), setup(host)); err != nil {
		return nil, err
	}
	return host, host.Start(context.Background())
}

// serve takes the names of a mode and a work, the server's URL and a file for a CPU profile, or "".
func serve(args []string) (string, error) {
	m := modes[slices.IndexFunc(modes, func(m mode) bool { return m.name == args[0] })]
	w := works[slices.IndexFunc(works, func(w work) bool { return w.name == args[1] })]
	host, err := m.start("service", args[2], w.serve)
	if err == nil && m.has(withSpecialCase) {
		_, err = core.Define[orders.Order, orders.Total](add.Pattern()+",country:DE").Add(host, sum)
	}
	if err != nil {
		return "", err
	}
	stop, err := measure.Profile(args[3], m.name+"-service")
	child.AtExit(stop)
	return "ready", err
}

// caller calls one mode's service.
type caller struct {
	mode
	host *core.Host
	ctx  context.Context
	work call
}

func newCaller(ctx context.Context, m mode, w work, url string) (_ *caller, err error) {
	c := &caller{mode: m, ctx: ctx}
	var open opener
	if c.host, err = m.start("caller", url, func(h *core.Host) (err error) { open, err = w.prepare(h); return err }); err != nil {
		return nil, err
	}
	if m.has(withMetadata) {
		c.ctx = core.WithMeta(c.ctx, "tenant", "acme")
	}
	if guard, ok := auth.From(c.host); ok {
		if _, err := add.Act(ctx, c.host, orders.Of(0)); w.name == "act" && !errors.Is(err, auth.ErrUnauthenticated) {
			return nil, errors.Join(errors.New("a call without a token was not refused as such"), err)
		}
		token, err := guard.Sign("ann", time.Hour, "orders:add")
		if err != nil {
			return nil, err
		}
		c.ctx = auth.WithToken(c.ctx, token)
	}
	c.work, err = open(c.ctx)
	return c, err
}

func (c *caller) call(caller int, in orders.Order) error {
	ctx := c.ctx
	if c.has(withDeadline) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
	}
	return c.work(ctx, caller, in)
}
