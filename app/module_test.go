package app

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/fx/fxtest"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func (j *journal) plugin() Option {
	return Plugins(plugin[int]("spy", func(host *core.Host) error {
		return host.Hook(core.Hook{Start: j.step("+plugin"), Open: j.step("serve"), Close: j.step("drain"), Stop: j.step("-plugin")})
	}))
}

func (j *journal) component(name string) fx.Option {
	return fx.Invoke(func(lc fx.Lifecycle) { lc.Append(fx.Hook{OnStart: j.step("+" + name), OnStop: j.step("-" + name)}) })
}

func at(server *patchbaytest.Server) Option {
	return Settings(Config{Name: "svc", NATS: connect.Config{URL: server.URL()}})
}

func requireNoClients(t *testing.T, server *patchbaytest.Server) {
	t.Helper()
	require.Eventually(t, func() bool { return server.NumClients() == 0 }, patience, time.Millisecond)
}

func TestTheHostServesLastAndDrainsFirst(t *testing.T) {
	for position := range 4 {
		j := &journal{}
		opts := []fx.Option{fx.Module("theirs", j.component("a")), j.component("b"), j.component("c")}
		opts = append(opts[:position:position], append([]fx.Option{Module(j.plugin())}, opts[position:]...)...)
		fxtest.New(t, opts...).RequireStart().RequireStop()
		got := j.list()
		require.Len(t, got, 10)
		assert.Equal(t, []string{"serve", "drain"}, got[4:6], "position %d: %v", position, got)
		assert.Equal(t, []string{"+plugin", "+a"}, got[:2])
		assert.Equal(t, []string{"-a", "-plugin"}, got[8:])
	}
}

func TestInsideAnFxModuleItWaitsForWhatItsRoutesNeed(t *testing.T) {
	type store struct{}
	j := &journal{}
	fxtest.New(t,
		fx.Module("messaging", Module(j.plugin(), Routes(func(*core.Host, *store) {}))),
		fx.Provide(func(lc fx.Lifecycle) *store {
			lc.Append(fx.Hook{OnStart: j.step("+store"), OnStop: j.step("-store")})
			return &store{}
		}),
	).RequireStart().RequireStop()
	assert.Equal(t, []string{"+plugin", "+store", "serve", "drain", "-store", "-plugin"}, j.list())
}

func TestComponentsCanCallWhileTheyStartAndStop(t *testing.T) {
	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	other := server.Host(t, "other", func(h *core.Host) error { return greetRoutes(h, &greeter{}) })
	fxtest.New(t, Module(at(server), Routes(func(host *core.Host, lc fx.Lifecycle) error {
		call := func(ctx context.Context) error {
			assert.ErrorIs(t, other.Act(ctx, "topic:own", nil, nil), core.ErrUnavailable)
			return host.Act(ctx, "topic:greet", nil, nil)
		}
		lc.Append(fx.Hook{OnStart: call, OnStop: call})
		_, err := host.Add("topic:own", func(context.Context, *core.Request) (any, error) { return nil, nil })
		return err
	}))).RequireStart().RequireStop()
}

func TestAFailedStartIsUndone(t *testing.T) {
	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	broken := errors.New("broken")
	release := make(chan struct{})
	defer close(release)
	for name, hook := range map[string]func(ctx context.Context, expire func()) error{
		"error":           func(context.Context, func()) error { return broken },
		"timeout":         func(ctx context.Context, expire func()) error { expire(); return ctx.Err() },
		"late success":    func(_ context.Context, expire func()) error { expire(); return nil },
		"ignores context": func(_ context.Context, expire func()) error { expire(); <-release; return nil },
	} {
		t.Run(name, func(t *testing.T) {
			j := &journal{}
			ctx, expire := context.WithCancel(t.Context())
			defer expire()
			program := fx.New(fx.NopLogger, j.component("a"), Module(at(server), j.plugin()), j.component("b"),
				fx.Invoke(func(lc fx.Lifecycle) {
					lc.Append(fx.StartHook(func(ctx context.Context) error { return hook(ctx, expire) }))
				}), j.component("never"))
			require.Error(t, program.Start(ctx))
			require.Eventually(t, func() bool { return len(j.list()) == 6 }, patience, time.Millisecond, j)
			assert.Equal(t, []string{"+plugin", "+a", "+b", "-b", "-a", "-plugin"}, j.list())
			requireNoClients(t, server)
		})
	}
}

func TestAHostThatCannotServeStopsTheComponents(t *testing.T) {
	j := &journal{}
	failing := plugin[string]("late", func(host *core.Host) error {
		return host.Hook(core.Hook{Name: "late", Open: func(context.Context) error { return errors.New("no") }})
	})
	err := fx.New(fx.NopLogger, Module(Plugins(failing)), j.component("a")).Start(t.Context())
	require.EqualError(t, err, "late: no")
	assert.Equal(t, []string{"+a", "-a"}, j.list())
}

func TestAnApplicationThatNeverStartsTheHostClosesItsConnection(t *testing.T) {
	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	require.Error(t, fx.New(fx.NopLogger, Module(at(server)), fx.Invoke(func() error { return errors.New("no") })).Err())
	requireNoClients(t, server)

	early := fx.Invoke(func(lc fx.Lifecycle) { lc.Append(fx.StartHook(func() error { return errors.New("no") })) })
	require.Error(t, fx.New(fx.NopLogger, early, Module(at(server))).Start(t.Context()))
	requireNoClients(t, server)
}

func TestAStopThatRunsOutOfTimeStillDisconnects(t *testing.T) {
	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	running := make(chan struct{})
	var host *core.Host
	program := fxtest.New(t, fx.NopLogger, fx.Populate(&host), Module(at(server), Routes(func(host *core.Host) error {
		_, err := host.Add("topic:slow", func(ctx context.Context, _ *core.Request) (any, error) {
			close(running)
			<-ctx.Done()
			return nil, ctx.Err()
		})
		return err
	})), (&journal{}).component("a")).RequireStart()
	require.NoError(t, host.Publish(t.Context(), "topic:slow", nil))
	<-running
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	require.Error(t, program.Stop(ctx))
	requireNoClients(t, server)
}

func TestTheApplicationsOwnConnectionAndLogger(t *testing.T) {
	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	nc := server.Connect(t)
	var log output
	logger := slog.New(slog.NewTextHandler(&log, nil))
	for _, own := range [][]Option{{Conn(nc), Logger(logger)}, {ProvidedConn(), ProvidedLogger()}} {
		var host *core.Host
		var greet *greeter
		program := fxtest.New(t, fx.Supply(nc, logger), fx.Populate(&host, &greet),
			Module(append(own, Name("mono"), Settings(Config{Timeout: time.Minute}), Plugins(greetPlugin.With(greetConfig{Word: "hi"})), Routes(greetRoutes))...),
		).RequireStart()
		reply, err := nc.Request("greet", []byte("{}"), patience)
		require.NoError(t, err)
		assert.Equal(t, `"hi"`, string(reply.Data))
		assert.Equal(t, "hi", greet.Word)
		assert.Equal(t, time.Minute, host.Config().Timeout)
		host.Logger().Info(host.ID())
		assert.Contains(t, log.String(), host.ID()+" service=mono")
		program.RequireStop()
		assert.Equal(t, nats.CONNECTED, nc.Status())
	}
}

func TestPluginDependencies(t *testing.T) {
	user := plugin[int]("user", nothing, "greet")
	for want, opts := range map[string][]Option{
		`plugins.user: plugin "user" needs plugin "greet", which this program does not list`:                         {Plugins(user)},
		`plugins.user: plugin "user" needs plugin "greet", which is not enabled`:                                     {Available(greetPlugin), Plugins(user)},
		`plugins.greet: internal error: no-new (plugin "user" needs plugin "greet")`:                                 {Plugins(user, greetPlugin.With(greetConfig{Word: "no-new"}))},
		`greet: internal error: no-start (plugin "user" needs plugin "greet")`:                                       {Plugins(user, greetPlugin.With(greetConfig{Word: "no-start"}))},
		`plugins.greet: plugin "greet" needs plugin "user", which needs it in turn`:                                  {Plugins(user, plugin[bool]("greet", nothing, "user"))},
		`plugin "greet" is listed twice`:                                                                             {Plugins(greetPlugin, greetPlugin)},
		`the routes need a *app.greeter, but plugin "greet" is not enabled: add it under plugins in the config file`: {Available(greetPlugin), Routes(greetRoutes)},
	} {
		require.ErrorContains(t, fx.New(fx.NopLogger, Module(opts...)).Start(t.Context()), want)
		assert.Equal(t, "prog: "+want+"\n", execute(t, append(opts, Logger(slog.New(slog.DiscardHandler))), "run").exits(1))
	}
}

func TestPluginsAreBuiltInOrderAfterWhatTheyRequire(t *testing.T) {
	j := &journal{}
	note := func(id string) func(*core.Host) error {
		return func(*core.Host) error { return j.step(id)(t.Context()) }
	}
	plugins := Plugins(plugin[int]("a", note("a")), plugin[bool]("b", note("b"), "d"), plugin[uint]("c", note("c")),
		plugin[string]("d", note("d")), plugin[float64]("off", note("off")))
	fxtest.New(t, Module(plugins, ConfigFile(configFile(t, "plugins: {d: , c: {}, b: null, off: off}")))).RequireStart().RequireStop()
	assert.Equal(t, []string{"a", "d", "b", "c"}, j.list())
}

func TestInsideAnFxModuleItWaitsForTheRoutesOfLaterModules(t *testing.T) {
	addRoute := fx.Invoke(func(host *core.Host) error { return greetRoutes(host, &greeter{}) })
	for _, nested := range []bool{true, false} {
		var log output
		j := &journal{}
		module := fx.Options(Module(j.plugin(), Logger(slog.New(slog.NewTextHandler(&log, nil)))))
		if nested {
			module = fx.Module("messaging", module)
		}
		fxtest.New(t, module, fx.Module("billing", j.component("store"), addRoute)).RequireStart().RequireStop()
		got := slices.DeleteFunc(j.list(), func(entry string) bool { return entry[1:] == "plugin" })
		assert.Equal(t, []string{"+store", "serve", "drain", "-store"}, got)
		assert.Equal(t, nested, strings.Contains(log.String(), "inside an fx.Module"))
	}
}

func TestAHookAppendedDuringTheStartDoesNotKeepTheHostFromServing(t *testing.T) {
	j := &journal{}
	fxtest.New(t, Module(j.plugin()), fx.Invoke(func(lc fx.Lifecycle) {
		lc.Append(fx.StartHook(func() { lc.Append(fx.Hook{}) }))
	})).RequireStart().RequireStop()
	assert.Equal(t, []string{"+plugin", "serve", "drain", "-plugin"}, j.list())
}

func TestPluginsCanShareAValueType(t *testing.T) {
	word := func(id string, decorate bool) core.Plugin[struct{}, string] {
		return core.Plugin[struct{}, string]{ID: id, New: func(host *core.Host, _ struct{}) (string, error) {
			if decorate {
				return id, core.Decorate(host, id)
			}
			return id, nil
		}}
	}
	var got string
	take := func(value string) { got = value }
	both := Plugins(word("a", false), word("b", false))
	execute(t, []Option{both, Routes(fx.Annotate(take, fx.ParamTags(`name:"b"`)))}, "validate").exits(0)
	assert.Equal(t, "b", got)
	execute(t, []Option{Plugins(word("a", false)), Available(word("b", false)), Routes(take)}, "validate").exits(0)
	assert.Equal(t, "a", got)
	for _, opts := range [][]Option{{both, Routes(take)}, {Plugins(word("a", true), word("b", true))}} {
		assert.Contains(t, execute(t, opts, "validate").exits(1), `plugins "a" and "b" each have a value of`)
	}
}
