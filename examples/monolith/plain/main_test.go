package main

import (
	"context"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestServesUntilCancelled(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	done := make(chan error, 1)
	go func() { done <- run(ctx, listener) }()

	for product, status := range map[string]int{"jack": http.StatusOK, "fuse": http.StatusNotFound} {
		response, err := http.Get("http://" + listener.Addr().String() + "/price/" + product)
		require.NoError(t, err)
		response.Body.Close()
		require.Equal(t, status, response.StatusCode)
	}
	stop()
	require.NoError(t, <-done)
}
