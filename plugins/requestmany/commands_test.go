package requestmany_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

// console stands in for the command line, on a real server.
type console struct {
	core.Console
	t      *testing.T
	server *patchbaytest.Server
	args   []string
	json   bool
	out    strings.Builder
}

func (c *console) Args() []string { return c.args }
func (c *console) JSON() bool     { return c.json }
func (c *console) Out() io.Writer { return &c.out }
func (c *console) Config() any    { return &requestmany.Config{} }

func (c *console) Print(value any, _ []string, rows [][]string) error {
	if c.json {
		return json.NewEncoder(&c.out).Encode(value)
	}
	_, err := fmt.Fprint(&c.out, rows)
	return err
}

func (c *console) Client(_ context.Context, prepare ...func(*core.Host) error) (*core.Host, error) {
	return c.server.Host(c.t, "cli", prepare[0]), nil
}

func (c *console) run(name string, args ...string) (string, error) {
	c.args = args
	c.out.Reset()
	for _, command := range requestmany.Plugin.Commands {
		if command.Name == name {
			err := command.Setup(nil)(c.t.Context(), c)
			return c.out.String(), err
		}
	}
	return "", fmt.Errorf("no command %q", name)
}

func TestActStream(t *testing.T) {
	t.Parallel()
	c := &console{t: t, server: newServer(t)}
	service := join(t, c.server, "tax")
	added(t)(count.Add(service.Many, counting))
	added(t)(file.Add(service.Many, func(_ context.Context, _ upTo, w io.Writer) error {
		_, _ = io.WriteString(w, "raw")
		return errDisk
	}))
	out, err := c.run("act --stream", count.Pattern(), `{"n":2}`)
	require.NoError(t, err)
	assert.Equal(t, "0\n1\n", out)
	for asJSON, want := range map[bool]string{false: "raw", true: "\"cmF3\"\n"} {
		c.json = asJSON
		out, err := c.run("act --stream", file.Pattern())
		require.ErrorIs(t, err, errDisk)
		assert.Equal(t, want, out)
	}
	_, err = c.run("act --stream", count.Pattern(), "{")
	require.ErrorIs(t, err, core.ErrInvalid)
}

func TestActGather(t *testing.T) {
	t.Parallel()
	c := &console{t: t, server: newServer(t), json: true}
	_, err := c.run("act --gather", whoIs.Pattern())
	require.ErrorIs(t, err, core.ErrUnavailable)

	good := join(t, c.server, "good")
	tells(t, good)
	out, err := c.run("act --gather", whoIs.Pattern())
	require.NoError(t, err)
	assert.JSONEq(t, fmt.Sprintf(`[{"id":%q,"service":"good","result":%[1]q}]`, good.host.ID()), out)

	added(t)(whoIs.Add(c.server.Host(t, "bad"), func(context.Context, upTo) (string, error) { return "", errDisk }))
	c.json = false
	out, err = c.run("act --gather", whoIs.Pattern())
	require.EqualError(t, err, "1 of 2 instances failed")
	assert.Contains(t, out, errDisk.Error())
	assert.Contains(t, out, good.host.ID())
}
