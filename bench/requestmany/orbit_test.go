package main

import (
	"context"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/synadia-io/orbit.go/natsext"

	"github.com/patchbay-go/patchbay/patchbaytest"
)

// This test is here since only this module depends on Orbit.
func TestOrbitReadsAStream(t *testing.T) {
	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	host, many, err := start(server.URL(), "files")
	must(err)
	defer host.Conn().Close()
	defer func() { must(host.Stop(ctx)) }()
	_, err = download.Add(many, func(_ context.Context, _ question, w io.Writer) error {
		for _, part := range []string{"a", "", "b"} {
			_, _ = io.WriteString(w, part) // a failure would fail the stream
		}
		return nil
	})
	must(err)

	replies, err := natsext.RequestMany(ctx, server.Connect(t), "files", []byte(`{"cmd":"download"}`), natsext.RequestManySentinel(natsext.DefaultSentinel))
	must(err)
	var got []string
	for msg, err := range replies {
		must(err)
		got = append(got, string(msg.Data))
	}
	must(ctx.Err()) // Orbit ends silently at the deadline
	if !slices.Equal(got, []string{"a", "b"}) {
		t.Fatalf("got %q", got)
	}
}
