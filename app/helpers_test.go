package app

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/app/internal/cli"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
)

const patience = 30 * time.Second

func TestMain(m *testing.M) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "NATS_") || strings.HasPrefix(name, "PATCHBAY_") {
			os.Unsetenv(name)
		}
	}
	leaktest.Main(m)
}

// output is a buffer that a test can read while a command writes.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// process is a command line that runs in the test's process.
type process struct {
	t         *testing.T
	out, err  output
	hangups   chan os.Signal
	interrupt context.CancelFunc
	force     context.CancelFunc
	done      chan struct{}
	code      int
}

func launch(t *testing.T, opts []Option, stdin string, args ...string) *process {
	return launchWith(t, opts, func(c *cli.Process) { c.Stdin = strings.NewReader(stdin) }, args...)
}

func launchWith(t *testing.T, opts []Option, change func(*cli.Process), args ...string) *process {
	p := &process{t: t, hangups: make(chan os.Signal, 1), done: make(chan struct{})}
	var ctx, forced context.Context
	ctx, p.interrupt = context.WithCancel(context.Background())
	forced, p.force = context.WithCancel(context.Background())
	c := cli.Process{
		Stdout: &p.out, Stderr: &p.err, Forced: forced,
		Hangups:          func() (<-chan os.Signal, func()) { return p.hangups, func() {} },
		SetDefaultLogger: func(*slog.Logger) {},
	}
	change(&c)
	go func() {
		defer close(p.done)
		p.code = cli.Run(ctx, collect(opts).commandLine(), c, "prog", args)
	}()
	t.Cleanup(func() { p.interrupt(); p.wait(); p.force() })
	return p
}

func (p *process) wait() *process {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("the command does not end:\n%s", &p.err)
	}
	return p
}

// exits waits for the exit code, and returns standard output, or standard error after a failure.
func (p *process) exits(code int) string {
	p.t.Helper()
	require.Equal(p.t, code, p.wait().code, p.err.String())
	if code != 0 {
		return p.err.String()
	}
	return p.out.String()
}

func (p *process) logs(text string, times int) {
	p.t.Helper()
	require.Eventually(p.t, func() bool { return strings.Count(p.err.String(), text) >= times }, patience, time.Millisecond, "no %q in:\n%s", text, &p.err)
}

// reload sends SIGHUP, and returns what is logged until the outcome.
func (p *process) reload(outcome string) string {
	p.t.Helper()
	before := p.err.String()
	p.hangups <- syscall.SIGHUP
	p.logs(outcome, strings.Count(before, outcome)+1)
	return p.err.String()[len(before):]
}

func execute(t *testing.T, opts []Option, args ...string) *process {
	return launch(t, opts, "", args...)
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func configFile(t *testing.T, text string) string {
	return writeFile(t, filepath.Join(t.TempDir(), "config.yaml"), text)
}

// journal records what happens, in order.
type journal struct {
	mu      sync.Mutex
	entries []string
}

func (j *journal) step(name string) func(context.Context) error {
	return func(ctx context.Context) error {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.entries = append(j.entries, name)
		return ctx.Err()
	}
}

func (j *journal) list() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}

type greetConfig struct {
	Word  string      `json:"word" default:"hello" doc:"What to say."`
	Shard int         `json:"shard" reload:"restart"`
	Key   core.Secret `json:"key"`
}

// greeter misbehaves as its word says.
type greeter struct{ greetConfig }

func (g *greeter) Validate() error { return failsOn(g.Word, "invalid") }

func (c greetConfig) Validate() error {
	panicsOn(c.Word, "config-panic")
	return nil
}

func panicsOn(word, trigger string) {
	if word == trigger {
		panic(trigger)
	}
}

func failsOn(word, trigger string) error {
	if word == trigger {
		return core.ErrInternal.Withf("%s", trigger)
	}
	return nil
}

var greetPlugin = core.Plugin[greetConfig, *greeter]{
	ID: "greet", Summary: "Says a word",
	New: func(host *core.Host, cfg greetConfig) (*greeter, error) {
		if err := failsOn(cfg.Word, "no-new"); err != nil {
			return nil, err
		}
		return &greeter{cfg}, host.Hook(core.Hook{Name: "greet", Start: func(context.Context) error {
			panicsOn(cfg.Word, "start-panic")
			return failsOn(cfg.Word, "no-start")
		}})
	},
}

func greetRoutes(host *core.Host, g *greeter) error {
	_, err := host.Add("topic:greet", func(context.Context, *core.Request) (any, error) { return g.Word, nil })
	return err
}

// plugin returns a plugin that has no settings, and decorates with a T.
func plugin[T any](id string, setup func(*core.Host) error, requires ...string) core.Plugin[struct{}, *T] {
	return core.Plugin[struct{}, *T]{ID: id, Requires: requires, New: func(host *core.Host, _ struct{}) (*T, error) { return new(T), setup(host) }}
}

func nothing(*core.Host) error { return nil }
