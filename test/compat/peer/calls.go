package peer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

var errNoRate = core.NewError(409, "NoRate", "no rate")

// Order tells a handler what to do.
type Order struct {
	// Do is "", "fail", "panic", "wait", "note", or "nest" to act on Next.
	Do   string `json:"do,omitempty"`
	Next string `json:"next,omitempty"`
	Text string `json:"text,omitempty"`
	// Count is the number of a stream's items.
	Count int `json:"count,omitempty"`
}

// Answer is what a handler saw.
type Answer struct {
	Service, Text, Trace string
	Meta                 map[string]string
	Left                 time.Duration
	OnTopicSubject       bool
}

func (p *Peer) addRoutes(cfg Config) (err error) {
	if !cfg.Dropped {
		if p.rate, err = p.host.Add(cfg.Pattern+",cmd:rate", p.serve); err != nil {
			return err
		}
	}
	_, listenErr := p.host.On(cfg.Pattern, func(ctx context.Context, req *core.Request) error {
		var order Order
		err := req.Decode(&order)
		p.note(fmt.Sprint("listener ", order.Text, " ", core.Meta(ctx, "tenant")))
		return err
	})
	_, streamErr := p.many.AddStream(cfg.Pattern+",cmd:list", func(ctx context.Context, req *core.Request, send func(any) error) error {
		var order Order
		err := req.Decode(&order)
		for n := 0; n < order.Count && err == nil; n++ {
			err = send(fmt.Sprint(p.host.Name(), " ", n, " ", core.Meta(ctx, "tenant"), order.Text))
		}
		if err == nil {
			_, err = p.serve(ctx, req)
		}
		return err
	})
	return errors.Join(listenErr, streamErr)
}

func (p *Peer) serve(ctx context.Context, req *core.Request) (any, error) {
	var order Order
	if err := req.Decode(&order); err != nil {
		return nil, err
	}
	switch order.Do {
	case "fail":
		return nil, errors.Join(errNoRate.WithDetails([]int{7}), io.ErrUnexpectedEOF)
	case "panic":
		panic("ordered")
	case "note":
		p.note(fmt.Sprint("action ", order.Text, " ", core.Meta(ctx, "tenant")))
	case "wait":
		p.note("waiting " + order.Text)
		<-ctx.Done()
		p.note(fmt.Sprint(order.Text, ": ", ctx.Err()))
		return nil, ctx.Err()
	case "nest":
		var answer Answer
		return &answer, p.host.Act(ctx, order.Next, Order{Do: order.Text}, &answer)
	}
	return Answer{
		Service: p.host.Name(), Text: order.Text, Trace: req.Header.Get("traceparent"), Meta: core.AllMeta(ctx),
		Left: time.Until(req.Deadline()), OnTopicSubject: req.Reply != "",
	}, nil
}

// Call is a call to make.
type Call struct {
	Pattern string
	Order   Order
	Meta    map[string]string
	Trace   string
	Only    string
	Timeout time.Duration
}

// Outcome is how a call ended.
type Outcome struct {
	Answer Answer
	Items  []string
	// Is names the known errors that the call's error matches. It is empty only on success.
	Is      []string
	Message string
	Code    int
	Details json.RawMessage
	Hops    []string // their services
	NotRun  bool
}

var known = map[string]error{
	"NoRate": errNoRate, "UnexpectedEOF": io.ErrUnexpectedEOF, "Canceled": context.Canceled, "Deadline": context.DeadlineExceeded,
	"Invalid": core.ErrInvalid, "NotFound": core.ErrNotFound, "Unavailable": core.ErrUnavailable,
	"Internal": core.ErrInternal, "Downstream": core.ErrDownstream,
}

func (p *Peer) call(c Call, out *Outcome, do func(context.Context, []core.CallOption) error) error {
	ctx, cancel := context.WithCancel(core.WithAllMeta(context.Background(), c.Meta))
	defer cancel()
	p.mu.Lock()
	p.cancel = cancel
	p.mu.Unlock()
	var opts []core.CallOption
	if c.Trace != "" {
		opts = append(opts, core.Header("traceparent", c.Trace))
	}
	if c.Only != "" {
		opts = append(opts, core.Only(c.Only))
	}
	if c.Timeout != 0 {
		opts = append(opts, core.Timeout(c.Timeout))
	}
	err := do(ctx, opts)
	if err == nil {
		return nil
	}
	for name, target := range known {
		if errors.Is(err, target) {
			out.Is = append(out.Is, name)
		}
	}
	if out.Is == nil {
		return err
	}
	e := core.AsError(err)
	out.Message, out.Code, out.Details, out.NotRun = e.Message, e.Code, e.Details, core.NotRun(err)
	for _, hop := range e.Hops {
		out.Hops = append(out.Hops, hop.Service)
	}
	return nil
}

// Cancel cancels the last call.
func (p *Peer) Cancel(None, *None) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cancel()
	return nil
}

// Act acts.
func (p *Peer) Act(c Call, out *Outcome) error {
	return p.call(c, out, func(ctx context.Context, opts []core.CallOption) error {
		return p.host.Act(ctx, c.Pattern, c.Order, &out.Answer, opts...)
	})
}

// Publish publishes an event.
func (p *Peer) Publish(c Call, out *Outcome) error {
	return p.call(c, out, func(ctx context.Context, opts []core.CallOption) error {
		return p.host.Publish(ctx, c.Pattern, c.Order, opts...)
	})
}

// Stream reads a stream to its end.
func (p *Peer) Stream(c Call, out *Outcome) error {
	return p.call(c, out, func(ctx context.Context, opts []core.CallOption) error {
		for item, err := range p.many.Stream(ctx, c.Pattern, c.Order, opts...) {
			var text string
			if err == nil {
				err = json.Unmarshal(item, &text)
			}
			if err != nil {
				return err
			}
			out.Items = append(out.Items, text)
		}
		return nil
	})
}

// Gather lists the services that answer a gather.
func (p *Peer) Gather(c Call, out *Outcome) error {
	return p.call(c, out, func(ctx context.Context, opts []core.CallOption) error {
		for answer, err := range requestmany.Gather(ctx, p.many, core.Define[Order, Answer](c.Pattern), c.Order, opts...) {
			if err != nil {
				return err
			}
			out.Items = append(out.Items, answer.Value.Service)
		}
		return nil
	})
}
