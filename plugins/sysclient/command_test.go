package sysclient_test

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/sysclient"
)

// console is the part of core.Console that the commands use.
type console struct {
	core.Console
	host         *core.Host
	cfg          sysclient.Config
	args         []string
	json, remote bool

	mu  sync.Mutex
	out bytes.Buffer
}

func (c *console) Args() []string { return c.args }
func (c *console) JSON() bool     { return c.json }
func (c *console) Remote() bool   { return c.remote }
func (c *console) Out() io.Writer { return c }
func (c *console) Err() io.Writer { return c }
func (c *console) Config() any    { return &c.cfg }

func (c *console) Client(context.Context, ...func(*core.Host) error) (*core.Host, error) {
	return c.host, nil
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.out.Write(p)
}

func (c *console) text() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.out.String()
}

func (c *console) Print(value any, header []string, rows [][]string) error {
	if c.json {
		return json.NewEncoder(c).Encode(value)
	}
	for _, row := range append([][]string{header}, rows...) {
		if len(row) != len(header) {
			return fmt.Errorf("%q does not fit %q", row, header)
		}
		fmt.Fprintln(c, strings.Join(row, "|"))
	}
	return nil
}

func (c *console) run(ctx context.Context, line string) error {
	words, commands := strings.Fields(line), sysclient.Plugin.Commands[0].Sub
	flags := flag.NewFlagSet("sys", flag.ContinueOnError)
	run := commands[slices.IndexFunc(commands, func(c core.Command) bool { return c.Name == words[0] })].Setup(flags)
	if err := flags.Parse(words[1:]); err != nil {
		return err
	}
	c.args = flags.Args()
	return run(ctx, c)
}

func TestCommands(t *testing.T) {
	t.Parallel()
	s := newServer(t, "server_name: solo")
	host := appHost(t, s, "cli")
	js, err := jetstream.New(s.Connect(t, as("app"), nats.Name("red\x1b[31m")))
	require.NoError(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS"})
	require.NoError(t, err)
	fresh := func() *console { return &console{host: host, cfg: sysclient.Config{NATS: systemUser, Timeout: wait}} }

	for line, want := range map[string]string{
		"servers":                     "\nsolo||2.",
		"servers solo":                "\nsolo||2.",
		"health":                      "\nsolo||ok|\n",
		"connections --account APP":   `|Client|"red\x1b[31m"|APP|app|127.0.0.1:`,
		"connections --closed":        "|RTT|REASON\n",
		"jetstream":                   "\nsolo|||leader|1|0|0|",
		"jetstream --streams":         "\nsolo|APP|ORDERS|leader|0|",
		`get varz {"server":"solo"}`:  `"max_payload": 1048576`,
		"get user":                    `"account": "SYS"`,
		"jetstream --account UNKNOWN": "CONSUMERS\n",
	} {
		con := fresh()
		require.NoError(t, con.run(t.Context(), line), line)
		assert.Contains(t, con.text(), want, line)
		con = fresh()
		con.json = true
		require.NoError(t, con.run(t.Context(), line), line)
		assert.True(t, json.Valid([]byte(con.text())), line)
	}
	require.ErrorIs(t, fresh().run(t.Context(), "servers --tag none"), sysclient.ErrNoServer)
	require.ErrorContains(t, fresh().run(t.Context(), "get vars"), "varz")
	require.ErrorContains(t, fresh().run(t.Context(), `get varz {"servr":"x"}`), `unknown field "servr"`)

	con := fresh()
	con.remote = true // so the connection is the ordinary one
	require.ErrorIs(t, con.run(t.Context(), "health"), sysclient.ErrNoSystemAccess)
	assert.Empty(t, con.text())

	con = fresh()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- con.run(ctx, "watch --interval 50ms") }()
	eventually(t, func() bool { return strings.Contains(con.text(), "Watching") })
	spoil(t, s, "BROKEN")
	eventually(t, func() bool {
		return strings.Contains(con.text(), `stream_not_current   server="solo" account="APP" stream="BROKEN"`)
	})
	cancel()
	require.NoError(t, <-done)

	con = fresh()
	require.EqualError(t, con.run(t.Context(), "health"), "unhealthy: solo")
	assert.Contains(t, con.text(), "BROKEN")
}
