package auth

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

// ServicePrefix and the service's name make the subject of a token that a host signs for itself.
const ServicePrefix = "service:"

// ownToken keeps the service's token for a while, since every durable delivery needs it.
type ownToken struct {
	source func(context.Context) (string, error)
	keep   time.Duration

	mu    sync.Mutex
	token string
	at    time.Time
}

func newOwnToken(service string, cfg Config) *ownToken {
	switch s := cfg.Service; {
	case s.Token != nil:
		return &ownToken{source: s.Token, keep: time.Second}
	case s.TokenFile != "":
		return &ownToken{keep: time.Second, source: func(context.Context) (string, error) {
			text, err := readText(s.TokenFile)
			return string(text), err
		}}
	case cfg.Secret != "":
		return &ownToken{keep: time.Minute, source: func(context.Context) (string, error) {
			return cfg.sign(Claims{Subject: ServicePrefix + service, Scopes: s.Scopes})
		}}
	}
	return nil
}

func (o *ownToken) get(ctx context.Context) (string, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.token == "" || time.Since(o.at) > o.keep {
		token, err := o.source(ctx)
		if token = strings.TrimSpace(token); err == nil && token == "" {
			err = errors.New("it is empty")
		}
		if err != nil {
			e := core.ErrUnavailable.Withf("the service's own token: %w", err)
			e.NotRun = true
			return "", e
		}
		o.token, o.at = token, time.Now()
	}
	return o.token, nil
}

// AsService returns a context whose calls carry the service's own token in place
// of any caller's, for work that no caller asked for. Ask again for each piece of work: tokens expire.
func (a *Auth) AsService(ctx context.Context) (context.Context, error) {
	if a.own == nil {
		return ctx, errors.New("auth: the service has no token of its own: set service.token_file")
	}
	return a.actAsService(ctx)
}

// actAsService drops the context's token even if the service has none: whoever
// can write to a stream can put one in a stored message.
func (a *Auth) actAsService(ctx context.Context) (context.Context, error) {
	var token string
	var err error
	if a.own != nil {
		token, err = a.own.get(ctx)
	}
	if err != nil || token == tokenOf(ctx) {
		return ctx, err
	}
	return WithToken(ctx, token), nil
}
