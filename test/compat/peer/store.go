package peer

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

// Stored is a message to store, with its text as its ID and as its metadata "tenant".
type Stored struct {
	Subject, Text string
	// Padding is how many spaces follow the text in the body.
	Padding int
}

// Store publishes a durable message.
func (p *Peer) Store(m Stored, ack *streaming.Ack) (err error) {
	ctx := core.WithMeta(context.Background(), "tenant", m.Text)
	*ack, err = p.streams.Publish(ctx, m.Subject, m.Text+strings.Repeat(" ", m.Padding), streaming.ID(m.Text))
	return err
}

// Reader is a subscription to make.
type Reader struct {
	Subscription streaming.Subscription
	// Picky fails the messages that start with "bad" for good, and those with "flaky" for now.
	Picky bool
}

// Subscribe notes each message as "SUBJECT TEXT SIZE METADATA ATTEMPT".
func (p *Peer) Subscribe(r Reader, _ *None) error {
	event := streaming.Define[string](r.Subscription.Subject)
	_, err := event.Subscribe(context.Background(), p.host, r.Subscription, func(ctx context.Context, body string) error {
		d := streaming.DeliveryFrom(ctx)
		p.note(fmt.Sprintf("%s %s %d %s %d", d.Subject, strings.TrimSpace(body), len(body), core.Meta(ctx, "tenant"), d.Attempt))
		switch {
		case r.Picky && strings.HasPrefix(body, "bad"):
			return streaming.Permanent(errors.New("it is bad"))
		case r.Picky && strings.HasPrefix(body, "flaky"):
			return errors.New("not now")
		}
		return nil
	})
	return err
}

// Subscriptions lists the stored subscriptions.
func (p *Peer) Subscriptions(_ None, list *[]streaming.Status) error {
	found, err := p.streams.Subscriptions(context.Background())
	*list = append([]streaming.Status{}, found...)
	return err
}

// DeadLetters lists all dead letters.
func (p *Peer) DeadLetters(_ None, list *[]streaming.DeadLetter) error {
	*list = []streaming.DeadLetter{}
	for letter, err := range p.streams.DeadLetters(context.Background(), streaming.Filter{}) {
		if err != nil {
			return err
		}
		*list = append(*list, letter)
	}
	return nil
}

// Replay replays the dead letters of a subject, and counts them.
func (p *Peer) Replay(subject string, count *int) (err error) {
	*count, err = p.streams.Replay(context.Background(), streaming.Filter{Subject: subject})
	return err
}
