package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/patchbay-go/patchbay/app/internal/survey"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

func (c *cli) routesCommand() *cobra.Command {
	var topic string
	var wait time.Duration
	cmd := c.command("routes", "List every live and reserved route, with its service, replicas and counts", "",
		func(ctx context.Context, con *console) error { return con.listRoutes(ctx, topic, wait) })
	cmd.Flags().StringVar(&topic, "topic", "", "only routes whose topic overlaps this `subject`")
	cmd.Flags().DurationVar(&wait, "wait", 500*time.Millisecond, "how long to wait for one more service to answer")
	explain := c.command("explain MESSAGE [JSON|-]", "Show which pattern a message reaches, and why the others lose", "", explainRoutes)
	explain.Example = "  routes explain topic:tax,cmd:rate,country:DE\n" + `  routes explain '{"topic":"tax","cmd":"rate","country":"DE"}'`
	cmd.AddCommand(explain, c.command("retire PATTERN", "Release a reserved pattern whose service is gone for good", "", retireRoute))
	return cmd
}

func (c *console) listRoutes(ctx context.Context, topic string, wait time.Duration) error {
	if wait <= 0 {
		return UsageError{errors.New("--wait must be above zero")}
	}
	host, err := c.Client(ctx)
	if err != nil {
		return err
	}
	slow := time.AfterFunc(wait+time.Second, func() { fmt.Fprintln(c.Stderr, "still asking the services for their routes") })
	result, err := survey.Routes(ctx, host, topic, wait)
	if slow.Stop(); err != nil {
		return err
	}
	for _, warning := range result.Warnings {
		c.warn(warning)
	}
	var rows [][]string
	for _, r := range result.Routes {
		state := r.State
		if r.TypesDiffer {
			state = "types differ"
		}
		rows = append(rows, []string{
			r.Pattern, r.Kind, r.Service, state, strconv.Itoa(r.Replicas), strconv.Itoa(r.Calls), strconv.Itoa(r.Errors),
			shortly(r.Busy / time.Duration(max(r.Calls, 1))), shortly(r.P50), shortly(r.P99), strconv.Itoa(r.Active), strings.Join(r.Versions, ","), r.LastError,
		})
	}
	return c.Print(result.Routes, []string{
		"PATTERN", "KIND", "SERVICE", "STATE", "REPLICAS", "CALLS", "ERRORS", "MEAN", "P50", "P99", "ACTIVE", "VERSIONS", "LAST ERROR",
	}, rows)
}

func shortly(d time.Duration) string {
	if d == 0 {
		return "-"
	}
	return d.Round(time.Microsecond).String()
}

// withTable runs use on a client, within the timeout setting.
func (c *console) withTable(ctx context.Context, use func(context.Context, *core.Host) error) error {
	host, err := c.Client(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, host.Config().Timeout)
	defer cancel()
	return use(ctx, host)
}

func explainRoutes(ctx context.Context, c *console) error {
	// A message in JSON is a payload with an empty pattern.
	if len(c.args) == 1 && (c.args[0] == "-" || strings.HasPrefix(strings.TrimSpace(c.args[0]), "{")) {
		c.args = []string{"", c.args[0]}
	}
	if err := c.readInput(ctx); err != nil {
		return err
	}
	return c.withTable(ctx, func(ctx context.Context, host *core.Host) error {
		verdicts, err := host.Driver().Explain(ctx, c.args[0], c.payload())
		if err != nil {
			return err
		}
		var rows [][]string
		for _, v := range verdicts {
			outcome := "loses"
			if v.Wins {
				outcome = "wins"
			}
			rows = append(rows, []string{outcome, v.Pattern, holdersOf(v.Entry), v.Reason})
		}
		if err := c.Print(append([]driver.Verdict{}, verdicts...), []string{"OUTCOME", "PATTERN", "SERVICE", "WHY"}, rows); err != nil {
			return err
		}
		switch {
		case len(verdicts) == 0:
			return core.ErrUnavailable.Withf("no host has an action on the message's topic")
		case !slices.ContainsFunc(verdicts, func(v driver.Verdict) bool { return v.Wins }):
			return core.ErrNotFound.Withf("no pattern fits the message")
		}
		return nil
	})
}

func holdersOf(entry core.Entry) string {
	if entry.ReservedFor != "" {
		return entry.ReservedFor + " (down: calls fail)"
	}
	var services []string
	for _, holder := range entry.Holders {
		services = append(services, holder.Service)
	}
	slices.Sort(services)
	return strings.Join(slices.Compact(services), ", ")
}

func retireRoute(ctx context.Context, c *console) error {
	return c.withTable(ctx, func(ctx context.Context, host *core.Host) error {
		if err := host.Retire(ctx, c.args[0]); err != nil {
			return err
		}
		return c.Print(map[string]string{"retired": c.args[0]}, nil, [][]string{{"retired", c.args[0]}})
	})
}
