package core_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestWhatPluginsNeedForPlainMessages(t *testing.T) {
	t.Parallel()
	h := patchbaytest.NewServer(t).Host(t, "tax")
	refusal := driver.Refuse(core.ErrUnavailable, "nobody is there")
	require.True(t, core.NotRun(refusal))
	_, err := h.Add("topic:tax", func(context.Context, *core.Request) (any, error) { return nil, refusal })
	require.NoError(t, err)

	reply, err := h.Conn().Request("tax", nil, 10*time.Second)
	require.NoError(t, err)
	require.ErrorIs(t, driver.ErrorIn(reply), core.ErrDownstream)
	reply.Header = nil
	require.Nil(t, driver.ErrorIn(reply))

	for subject, want := range map[string]bool{"_INBOX.a": true, "mine.a": true, "tax": false, "_PB.call.a.tax": false, "": false} {
		assert.Equal(t, want, h.Driver().CanAnswer(subject), subject)
	}
}
