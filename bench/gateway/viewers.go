package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/patchbay-go/patchbay/bench/internal/child"
)

const (
	rounds    = 5
	dialers   = 64
	viewLimit = time.Minute
)

// viewer reads a feed as EventSource does.
type viewer struct {
	conn   net.Conn
	lines  *bufio.Scanner
	lastID string
}

// connect returns the status, once the gateway has taken the viewer in or refused it.
func (v *viewer) connect(address, path string) (status int, err error) {
	if v.conn, err = net.Dial("tcp", address); err != nil {
		return 0, err
	}
	_ = v.conn.SetDeadline(time.Now().Add(viewLimit))
	if _, err := fmt.Fprintf(v.conn, "GET %s HTTP/1.1\r\nHost: localhost\r\nLast-Event-ID: %s\r\n\r\n", path, v.lastID); err != nil {
		return 0, err
	}
	resp, err := http.ReadResponse(bufio.NewReaderSize(v.conn, 512), nil) //nolint:bodyclose // with the connection
	if err != nil {
		return 0, err
	}
	v.lines = bufio.NewScanner(resp.Body)
	v.lines.Buffer(make([]byte, 256), 4096)
	return resp.StatusCode, nil
}

func (v *viewer) expect(want string) error {
	for v.lines.Scan() {
		if id, ok := strings.CutPrefix(v.lines.Text(), "id: "); ok {
			v.lastID = id
		} else if data, ok := strings.CutPrefix(v.lines.Text(), "data: "); ok && data == want {
			return nil
		} else if ok {
			return fmt.Errorf("got %s in place of %s", data, want)
		}
	}
	return errors.Join(errors.New("the feed has ended"), v.lines.Err())
}

type audience []viewer

// each does something for every viewer, and returns how long that took.
func (a audience) each(do func(*viewer) error) (time.Duration, error) {
	var group errgroup.Group
	group.SetLimit(dialers)
	begin := time.Now()
	for i := range a {
		group.Go(func() error { return do(&a[i]) })
	}
	err := group.Wait()
	return time.Since(begin).Round(time.Millisecond), err
}

func (a audience) join(address, path string) (time.Duration, error) {
	return a.each(func(v *viewer) error {
		status, err := v.connect(address, path)
		if err == nil && status != http.StatusOK {
			return fmt.Errorf("a viewer got status %d", status)
		}
		return err
	})
}

func (a audience) expect(want string) (time.Duration, error) {
	return a.each(func(v *viewer) error { return v.expect(want) })
}

func (a audience) leave() {
	for _, v := range a {
		if v.conn != nil {
			_ = v.conn.Close()
		}
	}
}

// runViewers holds viewers of one feed, which is "events" or "durable", on a gateway that allows exactly that many.
func runViewers(count int, feed string) error {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	server, err := child.Start("server", dir)
	if err != nil {
		return err
	}
	defer server.Stop()
	nc, err := nats.Connect(server.Ready)
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err == nil {
		_, err = js.CreateStream(context.Background(), jetstream.StreamConfig{Name: "FEED", Subjects: []string{"durable.*"}})
	}
	if err != nil {
		return err
	}
	publish := func(n int) (string, error) {
		text := fmt.Sprintf(`{"n":%d,"text":"%s"}`, n, strings.Repeat("x", 100))
		return text, errors.Join(nc.Publish(feed+".a", []byte(text)), nc.Flush())
	}
	viewers := make(audience, count)
	if err := watch(viewers, server.Ready, feed, publish); err != nil || feed != "durable" {
		return err
	}

	// The gateway has gone. Its viewers miss a message, and all come back to the next one.
	text, err := publish(rounds)
	if err != nil {
		return err
	}
	edge, err := start("edge", server.Ready, strconv.Itoa(count))
	if err != nil {
		return err
	}
	defer edge.Stop()
	defer viewers.leave()
	joined, err := viewers.join(edge.address, "/durable/a")
	if err != nil {
		return err
	}
	resumed, err := viewers.expect(text)
	fmt.Printf("  all resume on a new gateway in  %s\n", joined+resumed)
	return err
}

func watch(viewers audience, server, feed string, publish func(int) (string, error)) error {
	edge, err := start("edge", server, strconv.Itoa(len(viewers)))
	if err != nil {
		return err
	}
	defer edge.Stop()
	defer viewers.leave()
	idle, path := edge.peakMB(), "/"+feed+"/a"
	joined, err := viewers.join(edge.address, path)
	if err != nil {
		return err
	}
	fmt.Printf("%d viewers of a feed of %s\n  all connect in                  %s\n", len(viewers), feed, joined)

	extra, begin := make(audience, 1), time.Now()
	defer extra.leave()
	status, err := extra[0].connect(edge.address, path)
	if err != nil {
		return err
	}
	fmt.Printf("  one more gets                   %d after %s\n", status, time.Since(begin).Round(100*time.Microsecond))

	var total time.Duration
	for n := range rounds {
		begin := time.Now()
		text, err := publish(n)
		if err == nil {
			_, err = viewers.expect(text)
		}
		if err != nil {
			return err
		}
		total += time.Since(begin)
	}
	fmt.Printf("  a message reaches all in        %s\n", (total / rounds).Round(time.Millisecond))
	fmt.Printf("  the gateway's peak memory       %.0f MB (%.0f KB a viewer)\n", edge.peakMB(), (edge.peakMB()-idle)*1e3/float64(len(viewers)))
	return nil
}
