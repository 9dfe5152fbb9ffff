package requestmany

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"

	"github.com/patchbay-go/patchbay/core"
)

var (
	streamCommand = actCommand("--stream", "Follow a streamed reply: values as lines of JSON, bytes as they are.", followStream)
	gatherCommand = actCommand("--gather", "Ask every instance that has a matching action.", printAnswers)
)

// call is what a command line asks for.
type call struct {
	many    *Many
	pattern string
	in      any
}

func actCommand(mode, summary string, run func(context.Context, core.Console, call) error) core.Command {
	return core.Command{Name: "act " + mode, Args: "PATTERN [JSON|-]", Summary: summary,
		Setup: func(*flag.FlagSet) func(context.Context, core.Console) error {
			return func(ctx context.Context, console core.Console) error {
				var in any
				if args := console.Args(); len(args) > 1 {
					in = core.Raw(args[1]) // act has put standard input in the place of "-"
				}
				var cfg Config
				if given, ok := console.Config().(*Config); ok && given != nil {
					cfg = *given
				}
				cfg.Pause = cmp.Or(cfg.Pause, Forever) // a person may hold the output up in a pager
				var m *Many
				if _, err := console.Client(ctx, func(host *core.Host) (err error) {
					m, err = New(host, cfg)
					return err
				}); err != nil {
					return err
				}
				return run(ctx, console, call{m, console.Args()[0], in})
			}
		},
	}
}

func followStream(ctx context.Context, console core.Console, c call) error {
	if !console.JSON() {
		r := c.many.Reader(ctx, c.pattern, c.in)
		defer r.Close()
		_, err := io.Copy(console.Out(), r)
		return err
	}
	for value, err := range c.many.Stream(ctx, c.pattern, c.in) {
		if err == nil {
			_, err = console.Out().Write(append(value, '\n'))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func printAnswers(ctx context.Context, console core.Console, c call) error {
	type entry struct {
		core.Instance
		Result json.RawMessage `json:"result,omitempty"`
		Error  *core.Error     `json:"error,omitempty"`
	}
	var entries []entry
	var rows [][]string
	var last error
	failed := 0
	for answer, err := range c.many.Gather(ctx, c.pattern, c.in) {
		if answer.Instance.ID == "" {
			last = err
			continue
		}
		e, text := entry{Instance: answer.Instance, Result: answer.Value}, string(answer.Value)
		if err != nil {
			e.Error, text = core.AsError(err), fmt.Sprintf("error: %q", err)
			failed++
		}
		entries, rows = append(entries, e), append(rows, []string{e.Service, e.ID, text})
	}
	if len(entries) > 0 {
		if err := console.Print(entries, []string{"SERVICE", "INSTANCE", "RESULT"}, rows); err != nil {
			return err
		}
	}
	if last == nil && failed > 0 {
		return fmt.Errorf("%d of %d instances failed", failed, len(entries))
	}
	return last
}
