package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/patchbay-go/patchbay/app/internal/contract"
	"github.com/patchbay-go/patchbay/discovery"
)

func (c *cli) checkCommand() *cobra.Command {
	var file string
	var wait time.Duration
	cmd := c.command("check", "Fail if this program's types would break the callers of the running system", "",
		func(ctx context.Context, con *console) error { return con.check(ctx, file, wait) })
	cmd.Flags().StringVar(&file, "against", "", "an AsyncAPI `file` that the command asyncapi wrote, in place of the running system")
	cmd.Flags().DurationVar(&wait, "wait", time.Second, "how long to wait for one more service to answer")
	return cmd
}

func (c *console) check(ctx context.Context, file string, wait time.Duration) error {
	if wait <= 0 {
		return UsageError{errors.New("--wait must be above zero")}
	}
	host, err := c.Program(ctx)
	if err != nil {
		return err
	}
	var next []contract.Route
	for _, route := range host.Routes() {
		if info := route.Info(); !info.Local {
			r, err := contract.FromInfo(host.Name(), info)
			if err != nil {
				return err
			}
			next = append(next, r)
		}
	}
	before, err := c.contracts(ctx, file, wait)
	if err != nil {
		return err
	}
	result := contract.Compare(before, host.Name(), next)
	for _, pattern := range result.Unchecked {
		c.warn(pattern + " has types on only one side, so they were not compared")
	}
	if result.Compared == 0 {
		c.warn(fmt.Sprintf("no route of service %q is there to compare with", host.Name()))
	}
	if len(result.Breaks) == 0 {
		return c.Print(result, nil, [][]string{{fmt.Sprintf("no breaking change; routes compared: %d", result.Compared)}})
	}
	var rows [][]string
	for _, b := range result.Breaks {
		rows = append(rows, []string{b.Pattern, b.Problem})
	}
	return errors.Join(c.Print(result, []string{"PATTERN", "BREAKING CHANGE"}, rows), errors.New("this program would break its callers"))
}

// contracts returns the routes of a file or, for "", of the running system.
func (c *console) contracts(ctx context.Context, file string, wait time.Duration) (routes []contract.Route, _ error) {
	if file != "" {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		if routes, err = contract.FromAsyncAPI(text); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		return routes, nil
	}
	client, err := c.Client(ctx)
	if err != nil {
		return nil, err
	}
	services, warnings, err := discovery.Services(ctx, client, discovery.Query{Quiet: wait})
	for _, warning := range warnings {
		c.warn(warning)
	}
	for _, service := range services {
		for _, route := range service.Routes {
			if r, err := contract.FromInfo(service.Instance.Service, route.RouteInfo); err != nil {
				c.warn(err.Error())
			} else if r.Pattern != "" {
				routes = append(routes, r)
			}
		}
	}
	return routes, err
}

func (c *cli) warn(text string) { fmt.Fprintln(c.Stderr, "warning:", printable(text)) }
