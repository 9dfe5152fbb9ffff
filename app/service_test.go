package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/goleak"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

var greeting = []Option{Plugins(greetPlugin), Routes(greetRoutes)}

// rig is a running service, and a host that calls it.
type rig struct {
	*process
	server *patchbaytest.Server
	caller *core.Host
	path   string
}

func newRig(t *testing.T, opts []Option, args ...string) *rig {
	r := &rig{server: patchbaytest.NewServer(t, patchbaytest.NoJetStream())}
	r.caller, r.path = r.server.Host(t, "caller"), configFile(t, r.config("word: one"))
	r.process = execute(t, append(opts, greeting...), append([]string{"run", "--config", r.path}, args...)...)
	r.logs("msg=serving", 1)
	return r
}

func (r *rig) config(greet string) string {
	return fmt.Sprintf("name: svc\nnats: {url: %q}\nplugins:\n  greet: {%s}\n", r.server.URL(), greet)
}

func (r *rig) word() (word string) {
	assert.NoError(r.t, r.caller.Act(r.t.Context(), "topic:greet", nil, &word))
	return word
}

// subscriptions counts those of the service, which connected after the caller.
func (r *rig) subscriptions() uint32 {
	connz, err := r.server.Connz(nil)
	require.NoError(r.t, err)
	require.Len(r.t, connz.Conns, 2)
	return connz.Conns[1].NumSubs
}

func TestReloadsUnderLoadLoseNoCall(t *testing.T) {
	j := &journal{}
	r := newRig(t, []Option{Fx(j.component("a"))})
	load, stop := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for load.Err() == nil && r.word() != "" {
				continue
			}
		})
	}
	defer callers.Wait()
	defer stop()
	for i := range 10 {
		writeFile(t, r.path, r.config(fmt.Sprint("word: w", i)))
		r.reload("msg=reloaded")
		require.Equal(t, fmt.Sprint("w", i), r.word())
	}
	assert.Equal(t, []string{"+a", "+a", "-a", "+a", "-a"}, j.list()[:5], "the new starts before the old stops")
	assert.Equal(t, 2, r.server.NumClients())
}

func TestABadReloadChangesAndLeaksNothing(t *testing.T) {
	r := newRig(t, []Option{Routes(func(host *core.Host, g *greeter, lc fx.Lifecycle) error {
		if g.Word == "panic" {
			panic("in a constructor")
		}
		if g.Word == "one" {
			return nil
		}
		lc.Append(fx.StartHook(func() { panicsOn(g.Word, "component-panic") }))
		_, err := host.Listen("127.0.0.1:0")
		return err
	})})
	require.Equal(t, "one", r.word())
	before, subscriptions := goleak.IgnoreCurrent(), r.subscriptions()
	for text, want := range map[string]string{
		r.config("wrod: two"):                       `config.yaml:4: plugins.greet: unknown key \"wrod\"; did you mean \"word\"?`,
		r.config("word: two, shard: 2"):             "config.yaml:4: plugins.greet.shard: changing it needs a restart",
		r.config("word: no-new"):                    "no-new",
		r.config("word: no-start"):                  "no-start",
		r.config("word: start-panic"):               "greet: it panicked: start-panic",
		r.config("word: config-panic"):              "plugins.greet: its Validate method panicked: config-panic",
		r.config("word: component-panic"):           "a start hook panicked: component-panic",
		r.config("") + "weight: 10001":              "weight: invalid: the weight must be from 0 to 10000",
		r.config("word: panic"):                     "in a constructor",
		r.config("") + "log: {format: json}":        "log.format: changing it needs a restart",
		"name: other\nplugins: {greet: }":           `name: changing it needs a restart`,
		"name: svc\nplugins: {greet: {word: two} }": `nats.url: changing it needs a restart`,
		"name: [": "config.yaml:1: ",
		"":        "is empty",
	} {
		writeFile(t, r.path, text)
		assert.Contains(t, r.reload("reload refused"), want)
		assert.Equal(t, "one", r.word())
	}
	// Idle workers of the running hosts come and go.
	goleak.VerifyNone(t, before, goleak.IgnoreAnyFunction("github.com/patchbay-go/patchbay/workers.(*Pool).run"))
	assert.Eventually(t, func() bool { return r.subscriptions() == subscriptions }, patience, time.Millisecond)
}

func TestWatchFollowsWritesRenamesAndLinks(t *testing.T) {
	r := newRig(t, nil, "--watch")
	elsewhere := filepath.Join(t.TempDir(), "real.yaml")
	for i, change := range []func(text string){
		func(text string) { writeFile(t, r.path, text) },
		func(text string) { require.NoError(t, os.Rename(writeFile(t, r.path+".new", text), r.path)) },
		func(text string) {
			require.NoError(t, os.Symlink(writeFile(t, elsewhere, text), r.path+".new"))
			require.NoError(t, os.Rename(r.path+".new", r.path))
		},
		func(text string) { writeFile(t, elsewhere, text) },
	} {
		change(r.config(fmt.Sprint("word: w", i)))
		r.logs("msg=reloaded", i+1)
		require.Equal(t, fmt.Sprint("w", i), r.word())
	}
	assert.Contains(t, execute(t, nil, "run", "--watch").exits(2), "--watch needs a config file")
}

func TestASignalDrainsAndASecondAbandons(t *testing.T) {
	for _, impatient := range []bool{false, true} {
		running, finish := make(chan struct{}), make(chan struct{})
		j := &journal{}
		r := newRig(t, []Option{Fx(j.component("a")), Routes(func(host *core.Host) error {
			_, err := host.Add("topic:slow", func(ctx context.Context, _ *core.Request) (any, error) {
				close(running)
				select {
				case <-finish:
				case <-ctx.Done():
				}
				return nil, ctx.Err()
			})
			return err
		})})
		result := make(chan error, 1)
		go func() { result <- r.caller.Act(t.Context(), "topic:slow", nil, nil) }()
		<-running
		r.interrupt()
		r.logs("msg=draining", 1)
		if impatient {
			r.force()
			assert.Contains(t, r.exits(1), "abandoned 1 calls")
			require.Error(t, <-result)
		} else {
			close(finish)
			r.exits(0)
			require.NoError(t, <-result)
		}
		assert.Equal(t, []string{"+a", "-a"}, j.list())
	}
}

func TestASignalDoesNotWaitForAReloadsDrain(t *testing.T) {
	running, finish := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(finish) })
	defer release()
	r := newRig(t, []Option{Settings(Config{StopTimeout: time.Hour}), Routes(func(host *core.Host) error {
		_, err := host.Add("topic:slow", func(context.Context, *core.Request) (any, error) {
			close(running)
			<-finish
			return nil, nil
		})
		return err
	})})
	result := make(chan error, 1)
	go func() { result <- r.caller.Act(t.Context(), "topic:slow", nil, nil, core.Timeout(time.Hour)) }()
	<-running
	writeFile(t, r.path, r.config("word: two"))
	r.hangups <- syscall.SIGHUP
	// Once only the new host answers, the old one drains.
	inARow := 0
	require.Eventually(t, func() bool {
		if inARow++; r.word() != "two" {
			inARow = 0
		}
		return inARow == 50
	}, patience, time.Millisecond)
	r.interrupt()
	r.logs("msg=draining", 1)
	release()
	r.exits(0)
	require.NoError(t, <-result)
}

func TestAStartThatTakesTooLongIsUndone(t *testing.T) {
	j := &journal{}
	slow := fx.Invoke(func(lc fx.Lifecycle) {
		lc.Append(fx.StartHook(func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }))
	})
	p := execute(t, []Option{Settings(Config{StartTimeout: time.Second}), j.plugin(), Fx(fx.Invoke(nothing), j.component("a"), slow)}, "run")
	assert.Contains(t, p.exits(1), "longer than start_timeout, 1s")
	assert.Equal(t, []string{"+plugin", "+a", "-a", "-plugin"}, j.list())
}

func TestAPluginThatTakesTooLongIsUndoneInOrder(t *testing.T) {
	j := &journal{}
	slow := plugin[bool]("slow", func(host *core.Host) error {
		return host.Hook(core.Hook{Start: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }})
	})
	execute(t, []Option{Settings(Config{StartTimeout: time.Second}), j.plugin(), Plugins(slow), Fx(j.component("a"))}, "run").exits(1)
	assert.Equal(t, []string{"+plugin", "-plugin"}, j.list())
}

func TestAComponentCanEndTheProgram(t *testing.T) {
	quit := fx.Invoke(func(lc fx.Lifecycle, s fx.Shutdowner) {
		lc.Append(fx.StartHook(func() error { return s.Shutdown(fx.ExitCode(7)) }))
	})
	execute(t, []Option{Fx(quit)}, "run").exits(7)
}

func TestWiringErrorsAreOneLine(t *testing.T) {
	text := execute(t, []Option{Routes(greetRoutes)}, "validate").exits(1)
	assert.Equal(t, "prog: github.com/patchbay-go/patchbay/app.greetRoutes(): missing type: *app.greeter\n", text)
}

func TestLogSettings(t *testing.T) {
	path := configFile(t, "log: {format: json}")
	p := execute(t, []Option{Routes(func(host *core.Host) { host.Logger().Debug("detail") })}, "run", "-c", path)
	p.logs(`"msg":"serving"`, 1)
	writeFile(t, path, "log: {format: json, level: debug}")
	assert.NotContains(t, p.err.String(), "detail")
	p.reload(`"msg":"reloaded"`)
	assert.Contains(t, p.reload(`"msg":"reloaded"`), "detail")
}

func TestRunDoesNotIgnoreAServerThatItCannotUse(t *testing.T) {
	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	assert.Contains(t, execute(t, []Option{Conn(server.Connect(t))}, "run", "--server", server.URL()).exits(2), "its own connection")
}

// A route that no running configuration has must not stay reserved, or its calls would fail for good.
func TestAReloadLeavesNoRouteReserved(t *testing.T) {
	r := newRig(t, []Option{Routes(func(host *core.Host, g *greeter) error {
		if g.Word == "one" {
			return nil
		}
		return errors.Join(echoes("topic:greet,special:true")(host),
			host.Hook(core.Hook{Open: func(context.Context) error { return failsOn(g.Word, "no-open") }}))
	})})
	// Another service keeps the topic's table alive.
	r.server.Host(t, "other", echoes("topic:greet,other:true"))
	general := func() bool {
		var word string
		return r.caller.Act(t.Context(), "topic:greet,special:true", nil, &word) == nil && word == "one"
	}
	writeFile(t, r.path, r.config("word: no-open"))
	r.reload("reload refused")
	require.Eventually(t, general, patience, 10*time.Millisecond, "after a refused reload")

	writeFile(t, r.path, r.config("word: two"))
	r.reload("msg=reloaded")
	require.False(t, general())
	writeFile(t, r.path, r.config("word: one"))
	r.reload("msg=reloaded")
	require.Eventually(t, general, patience, 10*time.Millisecond, "after a reload without the route")
}
