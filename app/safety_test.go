package app

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/fx/fxtest"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/auth"
)

func TestListedPluginsStayEnabledUnlessTheFileSaysOff(t *testing.T) {
	opts := []Option{Plugins(greetPlugin), Available(plugin[int]("extra", nothing))}
	for text, want := range map[string]string{
		"log: {level: warn}":                          `["greet"]`,
		"plugins: {extra: }":                          `["greet","extra"]`,
		"plugins: {greet: off, extra: on}":            `["extra"]`,
		`{"plugins": {"greet": false}}`:               `[]`,
		"plugins:\n  extra: ${PATCHBAY_UNSET:-Off}\n": `["greet"]`,
	} {
		assert.Contains(t, execute(t, opts, "validate", "--json", "-c", configFile(t, text)).exits(0), `"plugins":`+want, text)
	}
	assert.Contains(t, execute(t, opts, "validate", "-c", configFile(t, "plugins: {greet: of}")).exits(1), "plugins.greet: expected keys and values, on or off")
}

func TestPrintedSettingsKeepAPluginOff(t *testing.T) {
	opts := []Option{Plugins(greetPlugin)}
	printed := execute(t, opts, "validate", "--print", "-c", configFile(t, "plugins: {greet: off}")).exits(0)
	assert.Contains(t, execute(t, opts, "validate", "--json", "-c", configFile(t, printed)).exits(0), `"plugins":[]`)
}

func TestAGuardedRouteNeedsItsPlugin(t *testing.T) {
	opts := []Option{Available(auth.Plugin), Routes(func(host *core.Host) error {
		_, err := host.Add("topic:refund", func(context.Context, *core.Request) (any, error) { return nil, nil }, auth.Scopes("refund"))
		return err
	})}
	for _, command := range []string{"validate", "run"} {
		assert.Contains(t, execute(t, opts, command).exits(1), `route topic:refund needs the plugin "auth"`)
	}
}

func TestAReloadCannotTurnProtectionOff(t *testing.T) {
	lock := plugin[int]("lock", func(host *core.Host) error {
		return host.Hook(core.Hook{Enforces: "lock", Route: func(*core.Route) ([]core.RouteOption, error) {
			return []core.RouteOption{core.Attach(driver.Guard{Name: "lock"})}, nil
		}})
	})
	path := configFile(t, fmt.Sprintf("plugins: {auth: {secret: %032d}}", 0))
	// Like a gateway, this host has no route that asks for auth.
	p := execute(t, []Option{Available(auth.Plugin)}, "run", "-c", path)
	p.logs("msg=serving", 1)
	writeFile(t, path, "{}")
	assert.Contains(t, p.reload("reload refused"), "plugins.auth: it protects this service")

	p = execute(t, append(greeting, Plugins(lock, plugin[bool]("extra", nothing))), "run", "-c", path)
	p.logs("msg=serving", 1)
	writeFile(t, path, "plugins: {lock: off}")
	assert.Contains(t, p.reload("reload refused"), "plugins.lock: it protects this service")
	writeFile(t, path, "plugins: {extra: off}")
	assert.Contains(t, p.reload("msg=reloaded"), "off=[extra]")
}

func TestAReloadChangesTheHostsSettings(t *testing.T) {
	hosts := make(chan *core.Host, 2)
	r := newRig(t, []Option{Routes(func(host *core.Host) { hosts <- host })})
	r.server.Host(t, "svc", func(host *core.Host) error { return greetRoutes(host, &greeter{greetConfig{Word: "other"}}) })
	writeFile(t, r.path, r.config("word: one")+"weight: 0\nevent_tokens: true\nforget_reservations: true\ntap_bodies: true")
	r.reload("msg=reloaded")
	before, after := (<-hosts).Config(), (<-hosts).Config()
	assert.False(t, before.EventTokens || before.ForgetReservations)
	assert.True(t, after.EventTokens && after.ForgetReservations && after.TapBodies)
	assert.Equal(t, before.Lineage, after.Lineage)
	require.Eventually(t, func() bool {
		for range 30 {
			if r.word() != "other" {
				return false
			}
		}
		return true
	}, patience, time.Millisecond)
}

func TestAHostKnowsWhetherItsNameWasChosen(t *testing.T) {
	for _, name := range []string{"", "svc"} {
		execute(t, []Option{Name(name), Routes(func(host *core.Host) { assert.Equal(t, name == "", host.Driver().Unnamed()) })}, "validate").exits(0)
	}
}

func TestReservationsAreStoredAndRetiredInTheConnectionsDomain(t *testing.T) {
	hub := patchbaytest.NewServer(t, patchbaytest.Options(func(o *server.Options) { o.JetStreamDomain = "hub" }))
	config := Settings(Config{NATS: connect.Config{URL: hub.URL(), JetStreamDomain: "hub"}})
	reports := plugin[int]("reports", func(host *core.Host) error {
		assert.Equal(t, "$JS.hub.API", host.Config().JetStreamPrefix)
		return nil
	})
	reports.InClients = true
	serve := func(name, pattern string) *fxtest.App {
		return fxtest.New(t, fx.NopLogger, Module(config, Name(name), Plugins(reports), Routes(echoes(pattern)))).RequireStart()
	}
	const german = "topic:tax,country:DE"
	serve("tax-de", german).RequireStop()
	general := serve("tax", "topic:tax")
	assert.Contains(t, execute(t, []Option{config}, "act", german).exits(1), "tax-de")
	general.RequireStop()

	// No host runs, so only the store knows of it.
	for _, topic := range []string{"", "tax"} {
		assert.Regexp(t, "tax-de +reserved", execute(t, []Option{config}, "routes", "--topic", topic).exits(0))
	}
	execute(t, []Option{config, Plugins(reports)}, "routes", "retire", german).exits(0)
	defer serve("tax", "topic:tax").RequireStop()
	execute(t, []Option{config}, "act", german).exits(0)
}

// The server's hook exists before the host does, as when handlers join a mux later.
func TestAnOrdinaryHTTPServerIsAnsweredFromItsStartToItsStop(t *testing.T) {
	broker := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	other := broker.Host(t, "other")
	for _, own := range []Option{at(broker), ProvidedConn()} {
		for position := range 3 {
			mux := http.NewServeMux()
			web := httptest.NewUnstartedServer(mux)
			check := func(ctx context.Context) {
				response, err := web.Client().Get(web.URL)
				if assert.NoError(t, err) {
					assert.Equal(t, http.StatusOK, response.StatusCode, "position %d", position)
					assert.NoError(t, response.Body.Close())
				}
				assert.ErrorIs(t, other.Act(ctx, "topic:greet", nil, nil), core.ErrUnavailable)
			}
			opts := slices.Insert([]fx.Option{
				fx.Invoke(func(lc fx.Lifecycle) {
					lc.Append(fx.StartStopHook(func(ctx context.Context) { web.Start(); check(ctx) }, func(ctx context.Context) { check(ctx); web.Close() }))
				}),
				fx.Invoke(func(host *core.Host) {
					mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
						if host.Act(r.Context(), "topic:greet", nil, nil) != nil {
							w.WriteHeader(http.StatusServiceUnavailable)
						}
					})
				}),
				fx.Provide(func(lc fx.Lifecycle) *nats.Conn {
					nc := broker.Connect(t)
					lc.Append(fx.StopHook(func() {
						assert.Zero(t, nc.NumSubscriptions(), "the host stops before its connection")
						nc.Close()
					}))
					return nc
				}),
				fx.NopLogger,
			}, position, Module(append(greeting, own)...))
			fxtest.New(t, opts...).RequireStart().RequireStop()
		}
	}
}

func TestAComponentsPanicFailsTheStartOrTheStop(t *testing.T) {
	for _, hook := range []fx.Hook{fx.StartHook(func() { panic("oops") }), fx.StopHook(func() { panic("oops") })} {
		j := &journal{}
		p := execute(t, []Option{Fx(j.component("a"), fx.Invoke(func(lc fx.Lifecycle) { lc.Append(hook) }))}, "run")
		if hook.OnStart == nil {
			p.logs("msg=serving", 1)
			p.interrupt()
		}
		assert.Contains(t, p.exits(1), "hook panicked: oops")
		assert.Equal(t, []string{"+a", "-a"}, j.list())
	}
}
