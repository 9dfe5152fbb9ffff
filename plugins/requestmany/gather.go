package requestmany

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/workers"
)

// Answer is one instance's part in a gather.
type Answer[T any] struct {
	Instance core.Instance `json:"instance"`
	Value    T             `json:"value"`
}

// MissingError is the cause of a gather's ErrTruncated. It wraps the context's error.
type MissingError struct {
	// Instances had not answered when the time was up.
	Instances []core.Instance
	cause     error
}

// Error names the instances.
func (e *MissingError) Error() string {
	names := make([]string, len(e.Instances))
	for i, instance := range e.Instances {
		names[i] = instance.Service + " " + instance.ID
	}
	return fmt.Sprintf("no answer from %s: %v", strings.Join(names, ", "), e.cause)
}

// Unwrap returns context.DeadlineExceeded or context.Canceled.
func (e *MissingError) Unwrap() error { return e.cause }

// Gather asks every instance that has an action that fits, and yields the
// answers as they come. An instance's error comes with an Answer that names it,
// and the loop goes on. An error with a zero Answer is the last: nobody fits,
// or a *MissingError says who did not answer.
func Gather[In, Out any](ctx context.Context, m *Many, action *core.Action[In, Out], in In, opts ...core.CallOption) iter.Seq2[Answer[Out], error] {
	return gather(ctx, m, action.Pattern(), in, opts, func(ctx context.Context, opts []core.CallOption) (Out, error) {
		return action.Act(ctx, m.host, in, opts...)
	})
}

// Gather is the untyped form of [Gather].
func (m *Many) Gather(ctx context.Context, pattern string, in any, opts ...core.CallOption) iter.Seq2[Answer[json.RawMessage], error] {
	return gather(ctx, m, pattern, in, opts, func(ctx context.Context, opts []core.CallOption) (out json.RawMessage, err error) {
		err = m.host.Act(ctx, pattern, in, &out, opts...)
		return out, err
	})
}

type outcome[T any] struct {
	Answer[T]
	err  error
	late bool // the time was up, which is no answer
}

var asGather = core.Attach(KindGather)

func gather[T any](ctx context.Context, m *Many, pattern string, in any, opts []core.CallOption,
	act func(context.Context, []core.CallOption) (T, error),
) iter.Seq2[Answer[T], error] {
	return func(yield func(Answer[T], error) bool) {
		deadline, ok := ctx.Deadline()
		if !ok {
			deadline = time.Now().Add(m.host.Config().Timeout)
		}
		asked, err := m.instances(ctx, pattern, in)
		if err != nil {
			yield(Answer[T]{}, err)
			return
		}
		ctx, cancel := context.WithCancel(ctx)
		var outcomes chan outcome[T]
		var missing MissingError
		waiting, answered := 0, false
		defer func() {
			for cancel(); waiting > 0; waiting-- {
				<-outcomes // they still read in
			}
		}()
		round := func(instances []core.Instance) bool {
			outcomes, waiting = make(chan outcome[T], len(instances)), len(instances)
			for _, instance := range instances {
				m.workers.Go(workers.Func(func() {
					value, err := act(ctx, append(slices.Clip(opts), asGather, core.To(instance.ID)))
					outcomes <- outcome[T]{Answer[T]{instance, value}, err, err != nil && isLate(ctx, err, deadline)}
				}))
			}
			for waiting > 0 {
				o := <-outcomes
				switch waiting--; {
				case o.late:
					missing.Instances = append(missing.Instances, o.Instance)
				case hasNoAction(o.err):
				case !yield(o.Answer, o.err):
					return false
				default:
					answered = true
				}
			}
			return true
		}
		if !round(asked) {
			return
		}
		if len(missing.Instances) == 0 && ctx.Err() == nil {
			// A caller's table can lag an Add, but not by the round trip that has now passed.
			now, _ := m.host.Instances(ctx, pattern, in) // the first list stands if this fails
			if !round(slices.DeleteFunc(now, func(i core.Instance) bool { return slices.Contains(asked, i) })) {
				return
			}
		}
		if len(missing.Instances) > 0 {
			if missing.cause = ctx.Err(); missing.cause == nil {
				missing.cause = context.DeadlineExceeded
			}
			yield(Answer[T]{}, ErrTruncated.Withf("%w", &missing).WithDetails(missing.Instances))
		} else if !answered {
			yield(Answer[T]{}, m.errNobody(ctx, pattern, in))
		}
	}
}

// isLate tells the end of the gather's own time from a timeout that a handler reports.
func isLate(ctx context.Context, err error, deadline time.Time) bool {
	if errors.Is(err, context.DeadlineExceeded) {
		return len(core.AsError(err).Hops) == 0 || !time.Now().Before(deadline)
	}
	return ctx.Err() != nil && errors.Is(err, context.Canceled)
}

// hasNoAction recognises an instance whose route has just been removed, or is hidden from the call.
func hasNoAction(err error) bool {
	return err != nil && core.NotRun(err) && errors.Is(err, core.ErrNotFound) && len(core.AsError(err).Hops) == 0
}

// instances adds this host, if it has only a Local route, to those of the directory.
func (m *Many) instances(ctx context.Context, pattern string, in any) ([]core.Instance, error) {
	list, err := m.host.Instances(ctx, pattern, in)
	self := core.Instance{ID: m.host.ID(), Service: m.host.Name()}
	if err == nil && !slices.Contains(list, self) && m.holds(pattern, in) {
		list = append(list, self)
	}
	return list, err
}

func (m *Many) holds(pattern string, in any) bool {
	_, err := m.host.Driver().Match(pattern, in)
	return err == nil
}

// errNobody says why no instance fits, as an act would.
func (m *Many) errNobody(ctx context.Context, pattern string, in any) error {
	verdicts, err := m.host.Driver().Explain(ctx, pattern, in)
	switch {
	case err != nil:
		return err
	case len(verdicts) == 0:
		return driver.Refuse(core.ErrUnavailable, "nobody serves the topic")
	}
	for _, v := range verdicts {
		if v.Wins && v.ReservedFor != "" {
			return driver.Refuse(core.ErrUnavailable, "service %q, which holds %s, is down", v.ReservedFor, v.Pattern)
		}
	}
	return driver.Refuse(core.ErrNotFound, "no instance has a pattern that fits the message")
}
