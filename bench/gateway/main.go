// Command gateway compares the gateway plugin with a hand-written net/http
// handler that calls a NATS micro service. The NATS server, each service, each
// HTTP server and the clients are processes of their own. With -run it
// measures large files, or many viewers of a feed.
package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/bench/internal/orders"
)

func main() {
	child.Main(roles)
	rounds := flag.Int("rounds", 5, "times that each contender runs")
	each := flag.Duration("time", 400*time.Millisecond, "length of one run")
	profile := flag.String("profile", "", "prefix of the file for the gateway's CPU profile")
	only := flag.String("only", "", "run only the rows whose title holds this")
	what := flag.String("run", "acts", "what to measure: acts, files or viewers")
	megabytes := flag.Int64("megabytes", 200, "size of the file")
	viewers := flag.Int("viewers", 10_000, "number of viewers")
	flag.Parse()
	var err error
	switch *what {
	case "acts":
		err = run(*rounds, *each, *profile, *only)
	case "files":
		err = runFiles(*megabytes * 1e6)
	case "viewers":
		err = errors.Join(runViewers(*viewers, "events"), runViewers(*viewers, "durable"))
	default:
		err = fmt.Errorf("-run %s: it must be acts, files or viewers", *what)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(rounds int, each time.Duration, profile, only string) error {
	server, err := child.Start("server")
	if err != nil {
		return err
	}
	defer server.Stop()
	address := map[string]string{}
	for _, role := range []string{"micro", "service", "handler", "alone", "gateway"} {
		p, err := child.Start(role, server.Ready, profile)
		if err != nil {
			return err
		}
		defer p.Stop()
		address[role] = p.Ready
	}
	for _, row := range []struct {
		title, path   string
		clients, size int
	}{
		{"64 clients, 1 KB (target 1.5x)", "/add", 64, 1000},
		{"64 clients, 1 KB and a path value", "/add/22", 64, 1000},
		{"64 clients, 25 B", "/add", 64, 0},
		{"16 clients, 69 KB", "/add", 16, 69000},
		{"1 client, 1 KB", "/add", 1, 1000},
	} {
		if !strings.Contains(row.title, only) {
			continue
		}
		load := func(role string) func() (measure.Sample, error) {
			return func() (measure.Sample, error) {
				return post(address[role], row.path, orders.Of(row.size), row.clients, each)
			}
		}
		results, err := measure.Compare(rounds,
			measure.Contender{Name: "net/http and micro", Run: load("handler")},
			measure.Contender{Name: "gateway", Run: load("gateway")},
			measure.Contender{Name: "net/http, no call (ceiling)", Run: load("alone")})
		if err != nil {
			return err
		}
		measure.Print(row.title, results)
	}
	return nil
}

// post loads a server over kept connections. It writes and reads the bytes itself,
// as load generators do: net/http's client would take more of the machine than the servers.
func post(address, path string, in orders.Order, clients int, d time.Duration) (measure.Sample, error) {
	body, bodyErr := json.Marshal(in)
	want, wantErr := json.Marshal(orders.Add(in))
	if err := errors.Join(bodyErr, wantErr); err != nil {
		return measure.Sample{}, err
	}
	request := fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", path, len(body), body)
	conns := make([]connection, clients)
	for i := range conns {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return measure.Sample{}, err
		}
		defer conn.Close()
		conns[i] = connection{conn, bufio.NewReader(conn), make([]byte, len(want))}
		if err := conns[i].exchange(request, want); err != nil {
			return measure.Sample{}, err
		}
	}
	return measure.Load(clients, d, func(i int) error { return conns[i].exchange(request, want) })
}

type connection struct {
	net.Conn
	in   *bufio.Reader
	body []byte
}

func (c *connection) exchange(request, want []byte) error {
	if _, err := c.Write(request); err != nil {
		return err
	}
	line, err := c.in.ReadSlice('\n')
	if err == nil && !bytes.HasPrefix(line, []byte("HTTP/1.1 200")) {
		return fmt.Errorf("the reply is %q", line)
	}
	length := -1
	for ; err == nil && len(line) > 2; line, err = c.in.ReadSlice('\n') {
		if value, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok {
			length, _ = strconv.Atoi(string(bytes.TrimSpace(value)))
		}
	}
	if err == nil && length == len(want) {
		_, err = io.ReadFull(c.in, c.body)
	}
	if err == nil && (length != len(want) || !bytes.Equal(c.body, want)) {
		return errors.New("wrong answer")
	}
	return err
}
