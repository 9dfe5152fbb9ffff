package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

var command = core.Command{Name: id, Summary: "Inspect and steer a program that runs on this machine", Sub: []core.Command{
	subcommand("config", "", "Print the running settings, with secrets masked", plainly(showConfig)),
	subcommand("calls", "", "List the calls that are running", plainly(showCalls)),
	subcommand("reload", "", "Reload the config file, and print what changed", plainly(showReload)),
	subcommand("level", "[LEVEL]", "Print the log level, or change it until the next reload", plainly(showLevel)),
	subcommand("profile", "NAME", "Save a profile for go tool pprof: cpu, heap, allocs, goroutine, block or mutex", saveProfile),
}}

// client is one command's way to the socket.
type client struct {
	core.Console
	socket string
}

type step func(context.Context, client) error

func plainly(run step) func(*flag.FlagSet) step { return func(*flag.FlagSet) step { return run } }

func subcommand(name, args, summary string, setup func(*flag.FlagSet) step) core.Command {
	return core.Command{Name: name, Args: args, Summary: summary, Setup: func(flags *flag.FlagSet) func(context.Context, core.Console) error {
		socket := flags.String("socket", "", "the socket's `file`, in place of the one that the settings give")
		timeout := flags.Duration("timeout", 2*time.Minute, "how long to wait for the answer")
		run := setup(flags)
		return func(ctx context.Context, console core.Console) error {
			path, err := findSocket(ctx, console, *socket)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(ctx, *timeout)
			defer cancel()
			return run(ctx, client{console, path})
		}
	}}
}

func findSocket(ctx context.Context, console core.Console, given string) (string, error) {
	if cfg, ok := console.Config().(*Config); ok {
		given = cmp.Or(given, string(cfg.Socket))
	}
	if given != "" {
		return given, nil
	}
	host, err := console.Program(ctx)
	if err != nil {
		return "", err
	}
	return Config{}.path(host.Name())
}

// ask returns the body of an answer, and decodes it if into is set.
func (c client) ask(ctx context.Context, method, path string, into any) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://admin"+path, nil)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", c.socket)
		if err != nil {
			err = fmt.Errorf("%w; is the program running, with the plugin admin?", err)
		}
		return conn, err
	}}
	response, err := transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return nil, err
	case response.StatusCode != http.StatusOK:
		return nil, errors.New(strings.TrimSpace(string(body)))
	case into != nil:
		return body, json.Unmarshal(body, into)
	}
	return body, nil
}

func showConfig(ctx context.Context, c client) error {
	body, err := c.ask(ctx, http.MethodGet, "/config", nil)
	if err != nil {
		return err
	}
	var indented bytes.Buffer
	if !c.JSON() && json.Indent(&indented, body, "", "  ") == nil {
		body = indented.Bytes()
	}
	_, err = c.Out().Write(body)
	return err
}

func showCalls(ctx context.Context, c client) error {
	var calls []Call
	if _, err := c.ask(ctx, http.MethodGet, "/calls", &calls); err != nil {
		return err
	}
	var rows [][]string
	for _, call := range calls {
		left := "-"
		if d := time.Until(call.Deadline); d < 365*24*time.Hour { // a stream has no deadline to speak of
			left = d.Round(time.Millisecond).String()
		}
		rows = append(rows, []string{call.Pattern, call.Kind, time.Since(call.Started).Round(time.Millisecond).String(), left, call.Traceparent})
	}
	return c.Print(calls, []string{"PATTERN", "KIND", "RUNNING", "LEFT", "TRACE"}, rows)
}

func showReload(ctx context.Context, c client) error {
	var r reloadReply
	if _, err := c.ask(ctx, http.MethodPost, "/reload", &r); err != nil {
		return err
	}
	return c.Print(r, nil, [][]string{{"reloaded; changed: " + cmp.Or(strings.Join(r.Changed, ", "), "nothing")}})
}

func showLevel(ctx context.Context, c client) error {
	method, path := http.MethodGet, "/level"
	if args := c.Args(); len(args) > 0 {
		method, path = http.MethodPut, "/level/"+url.PathEscape(args[0])
	}
	var r levelReply
	if _, err := c.ask(ctx, method, path, &r); err != nil {
		return err
	}
	return c.Print(r, nil, [][]string{{r.Level}})
}

func saveProfile(flags *flag.FlagSet) step {
	length := flags.Duration("for", 10*time.Second, "how long to profile the CPU")
	output := flags.String("output", "", "the `file` to write (default NAME.pprof)")
	return func(ctx context.Context, c client) error {
		name := c.Args()[0]
		path := "/debug/pprof/" + url.PathEscape(name)
		if name == "cpu" {
			path = fmt.Sprintf("/debug/pprof/profile?seconds=%f", length.Seconds())
			fmt.Fprintln(c.Err(), "profiling for", *length)
		}
		data, err := c.ask(ctx, http.MethodGet, path, nil)
		if err != nil {
			return err
		}
		file := cmp.Or(*output, name+".pprof")
		if err := os.WriteFile(file, data, 0o600); err != nil {
			return err
		}
		return c.Print(map[string]string{"file": file}, nil, [][]string{{"wrote " + file}})
	}
}
