package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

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

func (m mode) pattern() string { return "topic:" + m.name + ",cmd:add" }

// start starts one side's host.
func (m mode) start(role, url string) (*core.Host, error) {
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
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return host, host.Start(context.Background())
}

// serve takes a mode's name and the server's URL.
func serve(args []string) (string, error) {
	m := modes[slices.IndexFunc(modes, func(m mode) bool { return m.name == args[0] })]
	host, err := m.start("service", args[1])
	patterns := []string{m.pattern()}
	if m.has(withSpecialCase) {
		patterns = append(patterns, m.pattern()+",country:DE")
	}
	for i := 0; err == nil && i < len(patterns); i++ {
		_, err = core.Define[orders.Order, orders.Total](patterns[i]).Add(host, func(_ context.Context, in orders.Order) (orders.Total, error) {
			return orders.Add(in), nil
		})
	}
	return "ready", err
}

// caller calls one mode's service.
type caller struct {
	mode
	host   *core.Host
	action *core.Action[orders.Order, orders.Total]
	ctx    context.Context
}

func newCaller(m mode, url string) (*caller, error) {
	host, err := m.start("caller", url)
	if err != nil {
		return nil, err
	}
	c := &caller{m, host, core.Define[orders.Order, orders.Total](m.pattern()), context.Background()}
	if m.has(withMetadata) {
		c.ctx = core.WithMeta(c.ctx, "tenant", "acme")
	}
	if guard, ok := auth.From(host); ok {
		if err := c.call(orders.Of(0)); !errors.Is(err, auth.ErrUnauthenticated) {
			return nil, errors.Join(errors.New("a call without a token was not refused as such"), err)
		}
		token, err := guard.Sign("ann", time.Hour, "orders:add")
		if err != nil {
			return nil, err
		}
		c.ctx = auth.WithToken(c.ctx, token)
	}
	return c, nil
}

func (c *caller) call(in orders.Order) error {
	ctx := c.ctx
	if c.has(withDeadline) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
	}
	return in.Check(c.action.Act(ctx, c.host, in))
}
