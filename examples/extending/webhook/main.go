// Webhook shows a transport, which sends one topic's calls to an HTTP API in place of NATS.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

const maxReply = 1 << 20

type webhook struct{ url string }

// Send carries one call, and returns by the message's deadline.
func (w webhook) Send(ctx context.Context, m driver.Message, _ driver.Target) driver.Reply {
	ctx, cancel := context.WithTimeout(ctx, m.Deadline-driver.Now())
	defer cancel()
	body, err := w.post(ctx, m.Body)
	switch {
	case err == nil:
		return driver.Reply{Body: body}
	case ctx.Err() != nil:
		return driver.Reply{Err: driver.CallError(ctx.Err())}
	}
	return driver.Reply{Err: driver.CallError(core.ErrUnavailable.Withf("%w", err))}
}

func (w webhook) post(ctx context.Context, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, errors.New("the API answered " + response.Status)
	}
	return io.ReadAll(http.MaxBytesReader(nil, response.Body, maxReply))
}

// Serve is called when the host adds routes on the topic. This transport only sends.
func (webhook) Serve(context.Context, []driver.Route) error {
	return errors.New("a webhook's topic cannot have routes")
}

// Leave undoes Serve.
func (webhook) Leave(context.Context, []driver.Route, bool) error { return nil }

func main() {
	// This server stands in for someone else's API.
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Printf("the API got %s\n", body)
		fmt.Fprint(w, `{"rate":1.08}`)
	}))
	defer api.Close()

	ctx := context.Background()
	host, err := core.New(core.Config{})
	check(err)
	check(host.Driver().SetTransport("rates", webhook{api.URL}))
	check(host.Start(ctx))

	var reply struct{ Rate float64 }
	check(host.Act(ctx, "topic:rates,cmd:get", map[string]string{"currency": "USD"}, &reply))
	fmt.Println("the caller got", reply.Rate)
	check(host.Stop(ctx))
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
