package tap_test

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/tap"
)

// terminal is the command's console.
type terminal struct {
	core.Console
	host     *core.Host
	args     []string
	json     bool
	out, err bytes.Buffer
	onNote   func()
}

func (c *terminal) Args() []string { return c.args }
func (c *terminal) JSON() bool     { return c.json }
func (c *terminal) Out() io.Writer { return &c.out }
func (c *terminal) Err() io.Writer { return c }

func (c *terminal) Write(note []byte) (int, error) {
	defer c.onNote()
	return c.err.Write(note)
}

func (c *terminal) Client(context.Context, ...func(*core.Host) error) (*core.Host, error) {
	return c.host, nil
}

// run keeps calling until the command ends.
func (c *terminal) run(ctx context.Context, t *testing.T, call func(), args ...string) {
	flags := flag.NewFlagSet("tap", flag.ContinueOnError)
	command := tap.Command.Setup(flags)
	require.NoError(t, flags.Parse(args))
	c.args = flags.Args()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- command(ctx, c) }()
	for len(ended) == 0 {
		call()
	}
	require.NoError(t, <-ended)
}

func TestCommandPrintsCallsAsPlainText(t *testing.T) {
	s := newServer(t)
	tax := patchbaytest.Start(t, core.Config{Name: "tax", Conn: s.Connect(t), TapBodies: true}, action(rate, func(context.Context, *core.Request) (any, error) {
		return nil, &core.Error{Code: 409, Name: "Closed", Message: "two\nlines\x1b[2J"}
	}))
	nc := s.Connect(t)
	call := func() { _, _ = nc.Request("tax", []byte(`{"cmd":"rate"}`), patience) }

	c := &terminal{host: s.Host(t, "operator"), onNote: func() {}}
	c.run(t.Context(), t, call, "--errors", "--bodies", "--count", "1", "--service", "tax", "topic:tax")
	assert.Regexp(t, `^TIME +KIND +CALLER +ROUTE +INSTANCE +TOOK +OUTCOME +TRACE\n`+
		`[\d:.]{12}  act +- +topic:tax,cmd:rate  tax/`+tax.ID()+`  [\d.]+.?s +409 Closed  [0-9a-f]{16}\n`+
		`  > \{.*"cmd":"rate"\}\n  ! two\\nlines\\x1b\[2J\n$`, c.out.String())

	c = &terminal{host: c.host, json: true, onNote: func() {}}
	c.run(t.Context(), t, call, "--count", "1")
	var printed tap.Call
	require.NoError(t, json.Unmarshal(c.out.Bytes(), &printed))
	assert.Equal(t, rate, printed.Route)
}

func TestCommandSaysHowMuchItSamples(t *testing.T) {
	s := newServer(t)
	tax := s.Host(t, "tax", action(rate, echo))
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	c := &terminal{host: s.Host(t, "operator")}
	c.onNote = func() {
		if bytes.Contains(c.err.Bytes(), []byte("Sampling")) {
			interrupt()
		}
	}
	c.run(ctx, t, func() { assert.NoError(t, tax.Act(t.Context(), rate, nil, nil)) })
	assert.Regexp(t, `Sampling: showed \d+ of \d+ calls \([\d.]+%\)`, c.err.String())
}
