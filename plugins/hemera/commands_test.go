package hemera_test

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/hemera"
)

// console is the part of core.Console that the commands use.
type console struct {
	core.Console
	host func(patchbaytest.Setup) *core.Host
	args []string
	out  strings.Builder
}

func (c *console) Args() []string { return c.args }
func (c *console) Out() io.Writer { return &c.out }

func (c *console) Client(_ context.Context, prepare ...func(*core.Host) error) (*core.Host, error) {
	return c.host(prepare[0]), nil
}

func TestCommands(t *testing.T) {
	s := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	news := make(chan string, 1)
	s.Host(t, "server", bridged, service, listener("topic:news", news))
	con := &console{host: func(setup patchbaytest.Setup) *core.Host { return s.Host(t, "cli", setup) }}
	call, publish := hemera.Plugin.Commands[0].Setup(nil), hemera.Plugin.Commands[1].Setup(nil)

	con.args = []string{"topic:go,cmd:add", `{"a":1,"b":2}`}
	require.NoError(t, call(t.Context(), con))
	assert.Equal(t, "3\n", con.out.String())
	con.args = []string{"topic:news,text:hello"}
	require.NoError(t, publish(t.Context(), con))
	assert.Equal(t, "hello", receive(t, news))
	con.args = []string{"cmd:add"}
	require.ErrorIs(t, call(t.Context(), con), core.ErrInvalid)
}
