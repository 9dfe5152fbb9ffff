package streaming

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/time/rate"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
)

type run = func(context.Context, core.Console) error

var commands = []core.Command{{
	Name: "streams", Summary: "List durable subscriptions with their lag, and pending timers", Setup: listCommand,
	Sub: []core.Command{{
		Name: "dead", Summary: "List, replay or purge dead letters.",
		Sub: []core.Command{
			{Name: "list", Args: "[ID...]", Summary: "List dead letters, the oldest first.", Setup: lettersCommand},
			{Name: "replay", Args: "[ID...]", Summary: "Give dead letters back to the subscriptions that failed.", Setup: changeCommand("replayed", (*Streams).replay)},
			{Name: "purge", Args: "[ID...]", Summary: "Delete dead letters for good.", Setup: changeCommand("purged", (*Streams).purge)},
		},
	}, {
		Name: "timers", Summary: "List pending timers, in the order in which they were set.", Setup: timersCommand,
	}, {
		Name: "move", Args: "SUBJECT FROM TO", Summary: "Hand a group's position and dead letters to another group.", Setup: moveCommand,
	}},
}}

// shownTimers is how many timers follow the list of subscriptions.
const shownTimers = 20

var timerColumns = []string{"TIMER", "ID", "DUE"}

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
		if err := c.Print(list, []string{"SUBJECT", "GROUP", "KIND", "LAG", "IN FLIGHT", "REDELIVERED", "DEAD", "REPLAYS"}, rows); err != nil || c.JSON() {
			return err
		}
		timers, more, err := first(s.Timers(ctx, ""), shownTimers)
		if len(timers) == 0 || err != nil {
			return err
		}
		if fmt.Fprintln(c.Out()); more {
			defer fmt.Fprintln(c.Err(), `There are more timers; "streams timers" lists them.`)
		}
		return c.Print(timers, timerColumns, timerRows(timers))
	}
}

// first returns at most limit values, or all for 0, and whether there are more.
func first[T any](values iter.Seq2[T, error], limit uint) (_ []T, more bool, _ error) {
	list := []T{}
	for value, err := range values {
		if err != nil || limit > 0 && uint(len(list)) == limit {
			return list, true, err
		}
		list = append(list, value)
	}
	return list, false, nil
}

func timerRows(timers []Timer) (rows [][]string) {
	for _, t := range timers {
		rows = append(rows, cells(t.Subject, t.ID, t.Due.UTC().Format(time.RFC3339)))
	}
	return rows
}

func timersCommand(flags *flag.FlagSet) run {
	subject := flags.String("subject", "", "only timers of this subject, which can hold wildcards")
	limit := flags.Uint("limit", 100, "the most timers to list; 0 for all")
	return func(ctx context.Context, c core.Console) error {
		s, err := client(ctx, c)
		if err != nil {
			return err
		}
		timers, more, err := first(s.Timers(ctx, *subject), *limit)
		if err != nil {
			return err
		} else if more {
			fmt.Fprintf(c.Err(), "There are more than %d timers; raise --limit to see them.\n", *limit)
		}
		return c.Print(timers, timerColumns, timerRows(timers))
	}
}

func moveCommand(flags *flag.FlagSet) run {
	queue := flags.Bool("queue", false, "TO is a queue group")
	replace := flags.Bool("replace", false, "overwrite a position that TO already has")
	return func(ctx context.Context, c core.Console) error {
		s, err := client(ctx, c)
		if err != nil {
			return err
		}
		h := Handover{Subject: c.Args()[0], From: c.Args()[1], To: c.Args()[2], Queue: *queue, Replace: *replace}
		floor, err := s.Move(ctx, h)
		if err != nil {
			return err
		}
		return c.Print(map[string]any{"group": h.To, "after": floor}, []string{"GROUP", "GOES ON AFTER"}, [][]string{cells(h.To, floor)})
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
		letters, more, err := first(s.DeadLetters(ctx, f), *limit)
		if err != nil {
			return err
		} else if more {
			fmt.Fprintf(c.Err(), "There are more than %d dead letters; raise --limit to see them.\n", *limit)
		}
		var rows [][]string
		for _, l := range letters {
			rows = append(rows, cells(l.ID, l.Failed.UTC().Format(time.RFC3339), l.Subject, l.Sequence, l.Group, l.Cause, l.Attempts, format.Clip(l.Reason, 100)))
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
