package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/gateway"
)

// serveEdge is a gateway with default settings, apart from its limit on viewers.
func serveEdge(nc *nats.Conn, maxViewers string) (string, error) {
	// Each run uses only some of the routes, and the log would complain of the others.
	host, err := core.New(core.Config{Name: "edge", Conn: nc, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return "", err
	}
	limit, limitErr := strconv.Atoi(maxViewers)
	g, err := gateway.New(host, gateway.Config{Address: "127.0.0.1:0", MaxViewers: limit, Routes: []gateway.Route{
		{Method: "PUT", Path: "/file", Pattern: putFile.Pattern()}, {Method: "GET", Path: "/file", Pattern: getFile.Pattern()},
		{Path: "/events/{room}", Events: "topic:events.{room}", Public: true}, {Path: "/durable/{room}", Durable: "durable.{room}", Public: true},
	}})
	if err := errors.Join(limitErr, err, host.Start(context.Background())); err != nil {
		return "", err
	}
	return fmt.Sprint(os.Getpid(), " ", g.Addr()), nil
}

// process is a child whose line starts with its process ID.
type process struct {
	*child.Process
	pid, address string
}

func start(role string, args ...string) (process, error) {
	p, err := child.Start(role, args...)
	if err != nil {
		return process{}, err
	}
	pid, address, _ := strings.Cut(p.Ready, " ")
	return process{p, pid, address}, nil
}

// peakMB returns the most memory that the process has had resident, which only Linux tells. Elsewhere it is 0.
func (p process) peakMB() float64 {
	status, _ := os.ReadFile("/proc/" + p.pid + "/status")
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	_, _ = fmt.Sscan(line, &kibibytes)
	return kibibytes * 1024 / 1e6
}
