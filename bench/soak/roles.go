package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/core"
)

// node takes its client port, its cluster port and the cluster's routes. Stopping it is lame duck mode.
func node(args []string) (string, error) {
	port, portErr := strconv.Atoi(args[0])
	clusterPort, clusterErr := strconv.Atoi(args[1])
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: port, NoLog: true, Routes: server.RoutesFromStr(args[2]),
		Cluster:          server.ClusterOpts{Name: "soak", Host: "127.0.0.1", Port: clusterPort},
		LameDuckDuration: 500 * time.Millisecond, LameDuckGracePeriod: -100 * time.Millisecond,
	})
	if err := errors.Join(portErr, clusterErr, err); err != nil {
		return "", err
	}
	if s.Start(); !s.ReadyForConnections(10 * time.Second) {
		return "", errors.New("the server is not ready")
	}
	child.AtExit(s.LameDuckShutdown)
	return "ready", nil
}

type job struct {
	N       int64  `json:"n"`
	Country string `json:"country"`
	Do      string `json:"do,omitempty"`
}

var rate = core.Define[job, string]("topic:tax,cmd:rate")

func connect(url, name string) (*core.Host, error) {
	nc, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
	if err != nil {
		return nil, err
	}
	return core.New(core.Config{Name: name, Conn: nc, Logger: slog.New(slog.DiscardHandler)})
}

// worker serves German calls. It takes the servers' URLs and the file in which it notes each run.
func worker(args []string) (string, error) {
	runs, err := os.OpenFile(args[1], os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return "", err
	}
	host, err := connect(args[0], "tax-de")
	if err != nil {
		return "", err
	}
	resource := time.Tick(10 * time.Millisecond)
	_, err = core.Define[job, string](rate.Pattern()+",country:DE").Add(host, func(ctx context.Context, in job) (string, error) {
		if _, err := fmt.Fprintln(runs, in.N); err != nil {
			return "", err
		}
		switch in.Do {
		case "panic":
			panic("asked to")
		case "huge":
			return strings.Repeat("x", 2<<20), nil
		case "queue":
			select {
			case <-resource:
			case <-ctx.Done():
				return "", ctx.Err()
			}
		default:
			time.Sleep([]time.Duration{0, 0, 5, 50, 0, 0, 5, 300}[in.N%8] * time.Millisecond)
		}
		return "DE", nil
	})
	child.AtExit(func() { _ = host.Stop(context.Background()) })
	return "ready", errors.Join(err, host.Start(context.Background()))
}
