package sysclient

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
)

var command = core.Command{Name: "sys", Summary: "Monitor the NATS servers, as a user of their system account", Sub: []core.Command{
	{Name: "servers", Args: "[SERVER]", Summary: "List the servers with their load", Setup: filtered(listServers)},
	{Name: "health", Args: "[SERVER]", Summary: "Check servers, streams and consumers; fail if any is unhealthy", Setup: filtered(listHealth)},
	{Name: "connections", Args: "[SERVER]", Summary: "List clients and leaf nodes", Setup: filtered(listConnections)},
	{Name: "jetstream", Args: "[SERVER]", Summary: "Show JetStream on each server, or its streams", Setup: filtered(listJetStream)},
	{Name: "watch", Summary: "Print changes as they happen", Setup: connected(watch)},
	{Name: "get", Args: "QUERY [OPTIONS]", Summary: "Print any query as JSON, such as varz; its options are a JSON object", Setup: connected(get)},
}}

type (
	setup = func(*flag.FlagSet) func(context.Context, core.Console) error
	// job is a command that has its connection.
	job func(context.Context, core.Console, *Client) error
)

func connected(declare func(*flag.FlagSet) job) setup {
	return func(flags *flag.FlagSet) func(context.Context, core.Console) error {
		timeout := flags.Duration("wait", 0, "how long to wait for silent servers (default 2s)")
		run := declare(flags)
		return func(ctx context.Context, con core.Console) error {
			cfg, ok := con.Config().(*Config)
			if !ok {
				return fmt.Errorf("the command needs the settings of %s", id)
			}
			c := NewClient(nil, cmp.Or(max(*timeout, 0), cfg.Timeout))
			var beside *nats.Conn
			// --server and --context beat the file, as everywhere.
			if !cfg.hasOwnConnection() || con.Remote() || cfg.NATS.URL == "" {
				host, err := con.Client(ctx)
				if err != nil {
					return err
				}
				if c.conn.Store(host.Conn()); !cfg.hasOwnConnection() || con.Remote() {
					return run(ctx, con, c)
				}
				beside = host.Conn()
			}
			nc, err := dialBeside(ctx, cfg.NATS, beside, slog.New(slog.NewTextHandler(con.Err(), &slog.HandlerOptions{Level: slog.LevelWarn})))
			if err != nil {
				return err
			}
			defer nc.Close()
			c.conn.Store(nc)
			return run(ctx, con, c)
		}
	}
}

// filtered gives a command the flags and the argument that choose servers.
func filtered(declare func(*flag.FlagSet, *Filter) job) setup {
	return connected(func(flags *flag.FlagSet) job {
		f := &Filter{Exact: true}
		flags.StringVar(&f.Cluster, "cluster", "", "only the servers of this cluster")
		flags.StringVar(&f.Domain, "domain", "", "only the servers of this JetStream domain")
		flags.Func("tag", "only servers with this tag; may be repeated", func(tag string) error {
			f.Tags = append(f.Tags, tag)
			return nil
		})
		run := declare(flags, f)
		return func(ctx context.Context, con core.Console, c *Client) error {
			if args := con.Args(); len(args) > 0 {
				f.Server = args[0]
			}
			return run(ctx, con, c)
		}
	})
}

func watch(flags *flag.FlagSet) job {
	interval := flags.Duration("interval", 2*time.Second, "time between health polls")
	noClients := flags.Bool("no-clients", false, "leave out clients that connect or leave")
	return func(ctx context.Context, con core.Console, c *Client) error {
		if *interval <= 0 {
			return errors.New("--interval must be above zero")
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var failed error
		w, err := c.newWatcher(ctx, WatchConfig{Interval: *interval, NoClients: *noClients}, func(e Event) {
			if failed = cmp.Or(failed, printEvent(con, e)); failed != nil {
				cancel()
			}
		})
		if err != nil {
			return err
		}
		fmt.Fprintf(con.Err(), "Watching %d servers.\n", len(w.first.health))
		w.run(ctx)
		return failed
	}
}

func printEvent(con core.Console, e Event) error {
	if con.JSON() {
		return con.Print(e, nil, nil)
	}
	client := cmp.Or(e.Client, &ClientInfo{})
	line := fmt.Sprintf("%s  %-20s", e.Time.Local().Format(time.TimeOnly), e.Kind)
	for _, field := range [][2]string{
		{"server", e.Server}, {"account", e.Account}, {"stream", e.Stream}, {"consumer", e.Consumer}, {"leaf", e.Leaf},
		{"client", client.Name}, {"user", client.User}, {"host", client.Host}, {"reason", e.Reason},
	} {
		if field[1] != "" {
			line += fmt.Sprintf(" %s=%q", field[0], field[1])
		}
	}
	_, err := io.WriteString(con.Out(), strings.TrimSpace(line)+"\n")
	return err
}

func get(*flag.FlagSet) job {
	return func(ctx context.Context, con core.Console, c *Client) error {
		args := append(slices.Clip(con.Args()), "{}")
		i := slices.IndexFunc(queries, func(q query) bool { return strings.EqualFold(q.name, args[0]) })
		if i < 0 {
			var names []string
			for _, q := range queries {
				names = append(names, q.name)
			}
			return fmt.Errorf("there is no query %q; there are %s", args[0], strings.Join(names, ", "))
		}
		out, err := queries[i].run(ctx, c, func(options any) error {
			// A mistyped filter would else answer for every server.
			decoder := json.NewDecoder(strings.NewReader(args[1]))
			decoder.DisallowUnknownFields()
			if err := cmp.Or((&core.Request{Body: []byte(args[1])}).Decode(options), decoder.Decode(options)); err != nil {
				return fmt.Errorf("the options of %s: %w", queries[i].name, err)
			}
			return nil
		})
		if out == nil {
			return err
		}
		encoder := json.NewEncoder(con.Out())
		if encoder.SetEscapeHTML(false); !con.JSON() {
			encoder.SetIndent("", "  ")
		}
		return errors.Join(encoder.Encode(out), err)
	}
}
