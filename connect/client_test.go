package connect

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This stops short of dialling, since port 4222 may be anyone's.
func TestClientWithNothingTakesTheDefaultURL(t *testing.T) {
	supply, err := choose(t.Context(), Request{Client: true, Config: Config{Token: "mine"}}, nil)
	require.NoError(t, err)
	assert.Equal(t, &Supply{Config: Config{Token: "mine"}}, supply)
}
