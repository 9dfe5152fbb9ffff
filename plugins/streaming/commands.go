package streaming

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/time/rate"

	"github.com/patchbay-go/patchbay/core"
)

type run = func(context.Context, core.Console) error

var commands = []core.Command{{
	Name: "streams", Summary: "List durable subscriptions with their lag.", Setup: listCommand,
	Sub: []core.Command{{
		Name: "dead", Summary: "List, replay or purge dead letters.",
		Sub: []core.Command{
			{Name: "list", Args: "[ID...]", Summary: "List dead letters, the oldest first.", Setup: lettersCommand},
			{Name: "replay", Args: "[ID...]", Summary: "Give dead letters back to the subscriptions that failed.", Setup: changeCommand("replayed", (*Streams).replay)},
			{Name: "purge", Args: "[ID...]", Summary: "Delete dead letters for good.", Setup: changeCommand("purged", (*Streams).purge)},
		},
	}},
}}

// client has the plugin without the configured subscriptions, which a command must not consume.
func client(ctx context.Context, c core.Console) (s *Streams, err error) {
	_, err = c.Client(ctx, func(host *core.Host) (err error) {
		s, err = New(host, Config{})
		return err
	})
	return s, err
}

func listCommand(*flag.FlagSet) run {
	return func(ctx context.Context, c core.Console) error {
		s, err := client(ctx, c)
		if err != nil {
			return err
		}
		list, err := s.Subscriptions(ctx)
		if err != nil {
			return err
		}
		var rows [][]string
		for _, st := range list {
			rows = append(rows, cells(st.Subject, st.Group, st.Kind, st.Lag, st.InFlight, st.Redelivered, st.DeadLetters, st.Replays))
		}
		return c.Print(list, []string{"SUBJECT", "GROUP", "KIND", "LAG", "IN FLIGHT", "REDELIVERED", "DEAD", "REPLAYS"}, rows)
	}
}

// filterFlags returns what reads the filter once the command line is parsed.
func filterFlags(flags *flag.FlagSet) func(core.Console) (Filter, error) {
	subject := flags.String("subject", "", "only letters of this subject, which can hold wildcards")
	group := flags.String("group", "", "only letters of this group")
	return func(c core.Console) (Filter, error) {
		f := Filter{Subject: *subject, Group: *group}
		for _, arg := range c.Args() {
			id, err := strconv.ParseUint(arg, 10, 64)
			if err != nil {
				return f, fmt.Errorf("%q is not the ID of a dead letter", arg)
			}
			f.IDs = append(f.IDs, id)
		}
		return f, nil
	}
}

func lettersCommand(flags *flag.FlagSet) run {
	filter, limit := filterFlags(flags), flags.Uint("limit", 100, "the most letters to list; 0 for all")
	return func(ctx context.Context, c core.Console) error {
		f, err := filter(c)
		if err != nil {
			return err
		}
		s, err := client(ctx, c)
		if err != nil {
			return err
		}
		letters, rows := []DeadLetter{}, [][]string(nil)
		for l, err := range s.DeadLetters(ctx, f) {
			if err != nil {
				return err
			}
			if *limit > 0 && uint(len(letters)) == *limit {
				fmt.Fprintf(c.Err(), "There are more than %d dead letters; raise --limit to see them.\n", *limit)
				break
			}
			letters = append(letters, l)
			rows = append(rows, cells(l.ID, l.Failed.UTC().Format(time.RFC3339), l.Subject, l.Sequence, l.Group, l.Cause, l.Attempts, clip(l.Reason, 100)))
		}
		return c.Print(letters, []string{"ID", "FAILED", "SUBJECT", "SEQUENCE", "GROUP", "CAUSE", "ATTEMPTS", "REASON"}, rows)
	}
}

func changeCommand(done string, change func(*Streams, context.Context, Filter, func(int)) (int, error)) func(*flag.FlagSet) run {
	return func(flags *flag.FlagSet) run {
		filter, all := filterFlags(flags), flags.Bool("all", false, "every dead letter of every service")
		return func(ctx context.Context, c core.Console) error {
			f, err := filter(c)
			if err != nil {
				return err
			}
			if chosen := f.Subject != "" || f.Group != "" || len(f.IDs) > 0; chosen == *all {
				return errors.New("choose the letters by ID, --subject or --group, or else give --all")
			}
			s, err := client(ctx, c)
			if err != nil {
				return err
			}
			progress := rate.Sometimes{Interval: time.Second}
			progress.Do(func() {}) // a short job shows none
			n, err := change(s, ctx, f, func(n int) {
				progress.Do(func() { fmt.Fprintf(c.Err(), "%d %s so far\n", n, done) })
			})
			if err != nil {
				return fmt.Errorf("%d %s: %w", n, done, err)
			}
			return c.Print(map[string]int{done: n}, []string{strings.ToUpper(done)}, [][]string{cells(n)})
		}
	}
}

// cells keeps stored text from steering the terminal.
func cells(values ...any) (row []string) {
	for _, value := range values {
		row = append(row, strings.Map(func(r rune) rune {
			if unicode.IsControl(r) {
				return ' '
			}
			return r
		}, fmt.Sprint(value)))
	}
	return row
}
