package auth_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	jose "github.com/go-jose/go-jose/v4"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func withStreams(h *core.Host) error {
	_, err := streaming.New(h, streaming.Config{})
	return err
}

func TestADurableDeliveryActsAsTheService(t *testing.T) {
	t.Parallel()
	key := newKey()
	signing := auth.Config{Secret: secret, Service: auth.Service{Scopes: []string{"mail"}}}
	nameless := auth.Config{PublicKey: file(t, publicPEM(t, key))}
	named := nameless
	named.Service.TokenFile = file(t, "\ufeff"+sign(t, jose.EdDSA, key, claims{"sub": "robot", "scope": "mail"})+"\r\n")
	const denied = "dead letter"
	for name, c := range map[string]struct {
		cfg     auth.Config
		forward bool
		scopes  []string
		want    string // who the handler sees, then who its nested call's does
	}{
		"signed":                  {signing, false, []string{"mail"}, "service:mailer service:mailer"},
		"lacks a scope":           {signing, false, []string{"admin"}, denied},
		"forwarded":               {signing, true, []string{"mail"}, "service:mailer service:mailer"},
		"token file":              {named, true, []string{"mail"}, "robot robot"},
		"no token":                {nameless, false, nil, "nobody "},
		"no token, needs a scope": {nameless, false, []string{"mail"}, denied},
		"no token, forwarded":     {nameless, true, nil, denied},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, seen := patchbaytest.NewServer(t), make(chan string, 1)
			mailer := s.Host(t, "mailer", guarded(c.cfg), withStreams)
			handler := mailer
			if c.forward {
				handler = s.Host(t, "handler", guarded(c.cfg))
			}
			_, err := handler.Add("topic:natss.news", func(ctx context.Context, _ *core.Request) (any, error) {
				var nested string
				_ = handler.Act(ctx, "topic:nested", nil, &nested)
				seen <- subject(ctx) + " " + nested
				return nil, nil
			}, auth.Scopes(c.scopes...))
			require.NoError(t, errors.Join(err, who("topic:nested")(handler)))
			streams, _ := streaming.From(mailer)
			_, err = streams.Subscribe(t.Context(), streaming.Subscription{Subject: "news", Forward: c.forward, MaxAttempts: 1})
			require.NoError(t, err)

			// The publisher has every scope, and none of them reaches the delivery.
			token := tokenWith(t, "mail admin")
			if c.cfg.Secret == "" {
				token = sign(t, jose.EdDSA, key, claims{"scope": "mail admin"})
			}
			ctx := core.WithMeta(auth.WithToken(t.Context(), token), "tenant", "acme")
			require.NoError(t, mailer.Act(ctx, "topic:natss,cmd:publish", claims{"subject": "news", "data": 1}, nil))

			if c.want == denied {
				require.Eventually(t, func() bool {
					for letter, err := range streams.DeadLetters(t.Context(), streaming.Filter{}) {
						return err == nil && strings.Contains(letter.Reason, "token")
					}
					return false
				}, patience, 10*tick)
				assert.Empty(t, seen)
			} else {
				assert.Equal(t, c.want, <-seen)
			}
			all := stored(t, s)
			assert.Contains(t, all, "acme")
			assert.NotContains(t, all, "eyJ", "how every token starts")
		})
	}
}

// stored returns the headers and bodies of all that the server holds.
func stored(t *testing.T, s *patchbaytest.Server) (all string) {
	js, err := jetstream.New(s.Connect(t))
	require.NoError(t, err)
	for info := range js.ListStreams(t.Context()).Info() {
		stream, err := js.Stream(t.Context(), info.Config.Name)
		require.NoError(t, err)
		for sequence := uint64(1); sequence <= info.State.LastSeq; sequence++ {
			if msg, err := stream.GetMsg(t.Context(), sequence); err == nil {
				all += fmt.Sprintln(msg.Header, string(msg.Data))
			}
		}
	}
	return all
}

func TestATypedDurableHandlerHasScopesToo(t *testing.T) {
	t.Parallel()
	s, seen := patchbaytest.NewServer(t), make(chan string, 1)
	cfg := auth.Config{Secret: secret, Service: auth.Service{Token: func(context.Context) (string, error) { return tokenWith(t, "mail"), nil }}}
	h, news := s.Host(t, "mailer", guarded(cfg), withStreams), streaming.Define[int]("news")
	_, err := news.On(h, func(ctx context.Context, _ int) error { seen <- subject(ctx); return nil }, auth.Scopes("mail"))
	require.NoError(t, err)
	_, err = news.Publish(t.Context(), h, 1)
	require.NoError(t, err)
	assert.Equal(t, "alice", <-seen)
	assert.NotContains(t, stored(t, s), "eyJ")
}
