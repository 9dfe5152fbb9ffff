package claimstore

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/wildcard"
)

// batch is the most messages that a server gives for one query.
const batch = 1024

// query is a request of JetStream's direct get.
type query struct {
	Last   string   `json:"last_by_subj,omitempty"`
	Latest []string `json:"multi_last,omitempty"`
	Next   string   `json:"next_by_subj,omitempty"`
	From   uint64   `json:"seq,omitempty"`
	Batch  int      `json:"batch,omitempty"`
}

// read shows the claims whose key fits a filter, each with its sequence in the stream.
func (s *Store) read(ctx context.Context, filter string, see func(c table.Claim, sequence string)) error {
	q := query{Last: filter}
	if wildcard.Has(filter) {
		q = query{Latest: []string{filter}}
	}
	for done := false; !done; {
		data, _ := json.Marshal(q) // only text and numbers
		err := s.ask(ctx, &nats.Msg{Subject: s.api("DIRECT.GET." + stream), Data: data}, batch+1, func(msg *nats.Msg) (more bool, _ error) {
			pending, subject := msg.Header.Get("Nats-Num-Pending"), msg.Header.Get(jetstream.SubjectHeader)
			switch status := msg.Header.Get("Status"); {
			case status == "204" || status == "404": // the end of a batch, or nothing at all
				done = status == "404" || pending == "0" || q.Latest != nil
				return false, nil
			case status == "413" && q.Latest != nil: // for so many, a filter costs the server more than the whole stream
				q = query{Next: ">", From: 1, Batch: batch}
				return false, nil
			case status == "408" && q.Latest != nil: // before version 2.11, a server gives one message at a time
				q = query{Next: filter, From: 1}
				return false, nil
			case status != "":
				return false, fmt.Errorf("status %s: %s", status, msg.Header.Get("Description"))
			}
			sequence := msg.Header.Get(jetstream.SequenceHeader)
			n, err := strconv.ParseUint(sequence, 10, 64)
			q.From = max(q.From, n+1)
			var c table.Claim
			if wildcard.Covers(filter, subject) && json.Unmarshal(msg.Data, &c) == nil && wire.IsName(c.Service) {
				if c.Parsed, _ = c.Check(); c.Parsed != nil && keyOf(c.Parsed) == subject {
					see(c, sequence)
				}
			}
			done = q.Last != ""
			return q.Latest != nil || q.Batch > 0, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
