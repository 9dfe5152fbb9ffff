package streaming_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

// console keeps what a command prints.
type console struct {
	core.Console
	world  world
	args   []string
	rows   [][]string
	stderr bytes.Buffer
}

func (c *console) Args() []string { return c.args }
func (c *console) JSON() bool     { return false }
func (c *console) Out() io.Writer { return io.Discard }
func (c *console) Err() io.Writer { return &c.stderr }

func (c *console) Print(_ any, _ []string, rows [][]string) error {
	c.rows = append(c.rows, rows...)
	return nil
}

func (c *console) Client(_ context.Context, prepare ...func(*core.Host) error) (*core.Host, error) {
	return c.world.server.Host(c.world.T, "cli", patchbaytest.Setup(prepare[0])), nil
}

func (w world) command(words ...string) (*console, error) {
	command := streaming.Plugin.Commands[0]
	for len(words) > 0 && len(command.Sub) > 0 {
		command = command.Sub[slices.IndexFunc(command.Sub, func(c core.Command) bool { return c.Name == words[0] })]
		words = words[1:]
	}
	flags := flag.NewFlagSet(command.Name, flag.ContinueOnError)
	run := command.Setup(flags)
	require.NoError(w, flags.Parse(words))
	c := &console{world: w, args: flags.Args()}
	return c, run(w.Context(), c)
}

func TestCommands(t *testing.T) {
	w := newWorld(t)
	rows := func(words ...string) [][]string {
		c, err := w.command(words...)
		require.NoError(t, err)
		return c.rows
	}
	assert.Empty(t, rows())
	assert.Empty(t, rows("dead", "list"))

	s := w.service("billing")
	sub := s.handle(streaming.Subscription{MaxAttempts: 1}, func(context.Context, int) error { return errors.New("bad\x1b[2J\nnews") })
	s.send(1, 3)
	s.settle()
	require.NoError(t, sub.Close(t.Context()))
	s.send(4, 5)
	assert.Equal(t, [][]string{{"numbers", "billing", "durable", "2", "0", "0", "3", "0"}}, rows())

	c, err := w.command("dead", "list", "--limit", "2")
	require.NoError(t, err)
	require.Len(t, c.rows, 2)
	assert.Equal(t, []string{"numbers", "2", "billing", "attempts", "1", "bad [2J news"}, c.rows[1][2:])
	assert.Contains(t, c.stderr.String(), "more than 2")

	for want, words := range map[string][]string{
		"give --all":        {"dead", "purge"},
		"choose the":        {"dead", "purge", "--all", "1"},
		"is not the ID":     {"dead", "replay", "x"},
		"no dead letter 99": {"dead", "replay", "99"},
	} {
		_, err := w.command(words...)
		assert.ErrorContains(t, err, want)
	}
	assert.Equal(t, [][]string{{"1"}}, rows("dead", "replay", "2"))
	assert.Equal(t, [][]string{{"0"}}, rows("dead", "purge", "--group", "other"))
	assert.Equal(t, [][]string{{"2"}}, rows("dead", "purge", "--all"))
	assert.Equal(t, []string{"0", "1"}, rows()[0][6:])
}
