// Package auth lets a host serve only callers with a valid JSON Web Token.
package auth

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Plugin enables the package under the ID "auth".
var Plugin = core.Plugin[Config, *Auth]{
	ID: "auth", Summary: "Serve only callers with a valid JWT, with scopes per route", New: New, Commands: commands,
}

// How a call is denied, for errors.Is.
var (
	// ErrUnauthenticated means that the token is missing or not valid.
	ErrUnauthenticated = core.NewError(401, "Unauthenticated", "not authenticated")
	// ErrDenied means that the token lacks a scope of the route.
	ErrDenied = core.NewError(403, "PermissionDenied", "permission denied")
)

// Auth checks the calls that a host serves.
type Auth struct {
	host     *core.Host
	verifier *verifier
	rules    []rule
	own      *ownToken // nil if the service has none
	started  atomic.Bool
}

// New adds the plugin to a host that has not started. From then on every route,
// whenever it was added, needs a token unless it is Public or core.Local.
// A listener has to say which: see Auth.Validate.
func New(host *core.Host, cfg Config) (*Auth, error) {
	v, err := newVerifier(cfg, host.Logger())
	rules, ruleErr := parseRules(cfg.Routes)
	if err := errors.Join(err, ruleErr); err != nil {
		return nil, fmt.Errorf("auth: %w", err)
	}
	a := &Auth{host: host, verifier: v, rules: rules, own: newOwnToken(host.Name(), cfg)}
	if err := core.Decorate(host, a); err != nil {
		return nil, err
	}
	return a, host.Hook(core.Hook{
		Name: "auth", Start: a.start, Open: a.warnOfIdleRules, Stop: v.keys.stop, Route: a.protect,
		Stage: driver.StageAuthorize, Blind: true, Serve: a.guard, Call: a.forward, Enforces: guardName,
	})
}

// From returns the host's plugin, if it has one.
func From(host *core.Host) (*Auth, bool) { return core.Decoration[*Auth](host) }

func (a *Auth) start(ctx context.Context) error {
	a.started.Store(true)
	if err := a.Validate(); err != nil {
		return err
	}
	if a.verifier.cfg.Service.TokenFile != "" {
		if _, err := a.own.get(ctx); err != nil {
			return err
		}
	}
	return a.verifier.keys.start(ctx)
}

const scheme = "Bearer "

// WithToken returns a context whose calls, and the calls that they make, carry
// token. With "" they carry none. The calling host does not need the plugin.
func WithToken(ctx context.Context, token string) context.Context {
	meta := core.AllMeta(ctx)
	if meta[core.MetaAuthorization] = scheme + token; token == "" {
		delete(meta, core.MetaAuthorization)
	}
	return core.WithAllMeta(ctx, meta)
}

func tokenOf(ctx context.Context) string {
	token := core.Meta(ctx, core.MetaAuthorization)
	if len(token) >= len(scheme) && strings.EqualFold(token[:len(scheme)], scheme) {
		token = token[len(scheme):]
	}
	return strings.TrimSpace(token)
}

// Verify checks a token as it would be checked for a call. Its errors are ErrUnauthenticated.
func (a *Auth) Verify(ctx context.Context, token string) (Claims, error) {
	claims, err := a.verifier.verify(ctx, token)
	if err != nil {
		return Claims{}, err
	}
	return claims.clone(), nil
}

var errNoToken = ErrUnauthenticated.Withf("the call has no token")

var errEventWithoutToken = ErrUnauthenticated.Withf("the event has no token: publish it with core.ForwardToken, " +
	"set event_tokens on its publisher, or give the route auth.Public")

func (a *Auth) guard(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		need, guarded := a.host.Driver().Guard(req.Route, guardName)
		open := !guarded || need.Open()
		// Anyone can claim a kind, so it counts only from this host.
		if req.Kind == core.KindDurable && req.InProcess {
			var err error
			if ctx, err = a.actAsService(ctx); err != nil {
				return nil, err
			}
			open = len(need.Needs) == 0
		}
		token := tokenOf(ctx)
		if token == "" {
			if !open && req.Kind == core.KindEvent {
				return nil, errEventWithoutToken
			} else if !open {
				return nil, errNoToken
			}
			if ctx.Value(claimsKey{}) != nil { // a delivery sees the values of whoever subscribed
				ctx = context.WithValue(ctx, claimsKey{}, nil)
			}
			return next(ctx, req)
		}
		claims, err := a.verifier.verify(ctx, token)
		if err != nil {
			return nil, err
		}
		if err := claims.Require(need.Needs...); err != nil {
			return nil, err
		}
		if _, ends := core.Attached[endsWithToken](req); ends && !open {
			// A deadline would pass on to nested calls.
			var cancel context.CancelCauseFunc
			ctx, cancel = context.WithCancelCause(ctx)
			defer cancel(nil)
			defer time.AfterFunc(time.Until(claims.Expires.Add(a.verifier.cfg.Leeway)), func() { cancel(reject("has expired")) }).Stop()
		}
		return next(context.WithValue(ctx, claimsKey{}, claims), req)
	}
}

// forward gives the service's token to a durable delivery that goes to another process.
func (a *Auth) forward(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (_ any, err error) {
		if req.Kind == core.KindDurable {
			if ctx, err = a.actAsService(ctx); err != nil {
				return nil, err
			}
		}
		return next(ctx, req)
	}
}
