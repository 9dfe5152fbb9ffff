package tap

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

// Command is "patchbay tap".
var Command = core.Command{
	Name: "tap", Args: "[PATTERN]", Summary: "Print the calls of every host as they happen",
	Setup: func(flags *flag.FlagSet) func(context.Context, core.Console) error {
		var f Filter
		flags.BoolVar(&f.Errors, "errors", false, "show only calls that failed")
		flags.DurationVar(&f.Slower, "slower", 0, "show only calls that took at least this `duration`")
		flags.StringVar(&f.Service, "service", "", "show only calls from or to the service of this `name`")
		flags.BoolVar(&f.Bodies, "bodies", false, "show payloads, results and error messages, where hosts allow it")
		count := flags.Int("count", 0, "end after this `number` of calls")
		return func(ctx context.Context, c core.Console) error {
			if *count < 0 {
				return errors.New("--count cannot be negative")
			}
			if args := c.Args(); len(args) > 0 {
				f.Pattern = args[0]
			}
			return run(ctx, c, f, *count)
		}
	},
}

func run(ctx context.Context, c core.Console, f Filter, count int) error {
	h, err := c.Client(ctx)
	if err != nil {
		return err
	}
	session, err := Open(ctx, h, f)
	if err != nil {
		return err
	}
	defer session.Close()
	greet(c.Err(), slices.DeleteFunc(session.Hosts(), func(other Host) bool { return other.ID == h.ID() }), f)
	out := printer{out: c.Out(), json: c.JSON()}
	notes := sampleNotes{out: c.Err(), since: time.Now()}
	for printed := 0; ; {
		update, err := session.Next(ctx)
		if ctx.Err() != nil {
			return nil // an interrupt is the usual way to end
		} else if err != nil {
			return err
		}
		for _, call := range update.Calls {
			if err := out.print(call); err != nil {
				return err
			}
			if printed++; printed == count {
				return nil
			}
		}
		notes.add(update)
	}
}

// greet says who has answered, and what the tap will miss.
func greet(w io.Writer, hosts []Host, f Filter) {
	var services, busy, noBodies []string
	for _, h := range hosts {
		if services = append(services, h.Service); h.Busy {
			busy = append(busy, h.Service)
		} else if f.Bodies && !h.Bodies {
			noBodies = append(noBodies, h.Service)
		}
	}
	say := func(text string, names []string) {
		if len(names) > 0 {
			fmt.Fprintf(w, "%s: %s\n", text, plain(strings.Join(slices.Compact(names), ", ")))
		}
	}
	if len(hosts) == 0 {
		fmt.Fprintln(w, "No host has answered yet. Hosts that start later are tapped too.")
	}
	say("Tapping", services)
	say("Not tapped, since they serve too many taps", busy)
	say("Their settings allow no bodies", noBodies)
}

// sampleNotes says every few seconds how much was left out.
type sampleNotes struct {
	out                  io.Writer
	since                time.Time
	shown, skipped, lost int64
}

func (n *sampleNotes) add(u Update) {
	const noteEvery = 2 * time.Second
	n.shown, n.skipped, n.lost = n.shown+int64(len(u.Calls)), n.skipped+u.Skipped, n.lost+u.Lost
	if time.Since(n.since) < noteEvery {
		return
	}
	if all := n.shown + n.skipped; n.skipped > 0 {
		fmt.Fprintf(n.out, "Sampling: showed %d of %d calls (%.2g%%).\n", n.shown, all, min(100*float64(n.shown)/float64(all), 99))
	}
	if n.lost > 0 {
		fmt.Fprintln(n.out, "Some reports were lost, so calls are missing.")
	}
	*n = sampleNotes{out: n.out, since: time.Now()}
}

// printer writes calls as lines. A column grows to its widest value so far, up to a limit.
type printer struct {
	out    io.Writer
	json   bool
	begun  bool
	widths [len(header)]int
}

var header = [...]string{"TIME", "KIND", "CALLER", "ROUTE", "INSTANCE", "TOOK", "OUTCOME", "TRACE"}

func (p *printer) print(c Call) error {
	if p.json {
		return json.NewEncoder(p.out).Encode(c)
	}
	row := [...]string{c.Start.Local().Format("15:04:05.000"), c.Kind, cmp.Or(c.Caller, "-"), c.Route, server(c), took(c.Took), outcome(c), c.Trace}
	const widest = 48
	for i := range row {
		row[i] = plain(row[i])
		p.widths[i] = min(max(p.widths[i], len([]rune(row[i])), len(header[i])), widest)
	}
	var text strings.Builder
	if !p.begun {
		p.begun = true
		p.writeRow(&text, header)
	}
	p.writeRow(&text, row)
	detail := func(sign, body string) {
		if body != "" {
			fmt.Fprintf(&text, "  %s %s\n", sign, plain(body))
		}
	}
	detail(">", c.Request)
	if detail("<", c.Reply); c.Error != nil {
		detail("!", c.Error.Message)
	}
	if c.Cut {
		detail(" ", "(cut short)")
	}
	_, err := io.WriteString(p.out, text.String())
	return err
}

func (p *printer) writeRow(to *strings.Builder, row [len(header)]string) {
	last := len(row) - 1
	for i, cell := range row[:last] {
		fmt.Fprintf(to, "%-*s  ", p.widths[i], cell)
	}
	to.WriteString(row[last] + "\n")
}

func server(c Call) string {
	text := cmp.Or(c.Service, "-")
	if c.Instance != "" {
		text += "/" + c.Instance
	}
	if c.Via != "" {
		return text + " via " + c.Via
	} else if c.Local {
		return text + " in-process"
	}
	return text
}

func outcome(c Call) string {
	switch e := c.Error; {
	case e == nil && c.Publish:
		return "published"
	case e == nil:
		return "ok"
	case e.Refused:
		return fmt.Sprintf("%d %s, refused", e.Code, e.Name)
	case e.Origin != "" && e.Origin != c.Service:
		return fmt.Sprintf("%d %s from %s", e.Code, e.Name, e.Origin)
	default:
		return fmt.Sprintf("%d %s", e.Code, e.Name)
	}
}

// took keeps three digits.
func took(d time.Duration) string {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}

// plain escapes what a terminal would act on, since the text comes from services.
func plain(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
