package sysclient

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
)

// Reply is one server's answer.
type Reply[T any] struct {
	Server ServerInfo `json:"server"`
	Data   T          `json:"data"`
}

// One returns the answer to a query for one server: One(sys.Varz(ctx, Filter{Server: "a"})).
func One[T any](replies []Reply[T], err error) (data T, _ error) {
	if err != nil {
		return data, err
	}
	if len(replies) != 1 {
		return data, core.ErrInvalid.Withf("%d servers answered, not one", len(replies))
	}
	return replies[0].Data, nil
}

// request is a query, apart from the type of its answers.
type request struct {
	name    string // as in VARZ
	account string // addresses an account in place of the servers
	opts    interface{ filter() Filter }
	longer  time.Duration // what the servers need beyond the client's timeout
	// speaks says who will answer, if some servers stay silent on purpose.
	speaks func(Reply[Statsz]) bool
}

// direct reports whether the request can go to one server's own subject.
func (q *request) direct() bool { return q.account == "" && q.opts.filter().byID() }

func (q *request) subject() string {
	switch {
	case q.account != "":
		return "$SYS.REQ.ACCOUNT." + q.account + "." + q.name
	case q.direct():
		return "$SYS.REQ.SERVER." + q.opts.filter().Server + "." + q.name
	}
	return "$SYS.REQ.SERVER.PING." + q.name
}

// body returns the options as servers read them. They know no key for one server.
func (q *request) body() ([]byte, error) {
	f := q.opts.filter()
	data, err := codec.Marshal(q.opts)
	if err != nil || f.Server == "" {
		return data, err
	}
	var fields map[string]json.RawMessage
	if err := codec.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	delete(fields, "server")
	if !f.byID() {
		fields["exact_match"] = json.RawMessage("true")
		fields["server_name"], _ = codec.Marshal(f.Server) // a string always encodes
	}
	return codec.Marshal(fields)
}

// answer is a server's message, with its data not yet decoded.
type answer struct {
	Server ServerInfo      `json:"server"`
	Data   json.RawMessage `json:"data"`
	Statsz json.RawMessage `json:"statsz"`
	Error  *ServerError    `json:"error"`
}

func readAnswer(data []byte) (a answer, err error) {
	if err := codec.Unmarshal(data, &a); err != nil {
		return a, err
	}
	if a.Server.ID == "" { // IDZ has no envelope
		err = codec.Unmarshal(data, &a.Server)
	}
	switch {
	case err == nil && a.Server.ID == "":
		err = errors.New("it names no server")
	case a.Statsz != nil:
		a.Data = a.Statsz
	case a.Data == nil: // IDZ and CONNS
		a.Data = data
	}
	return a, err
}

func decodeAnswer[T any](a answer) (Reply[T], error) {
	r, failure := Reply[T]{Server: a.Server}, a.Error
	if failure == nil {
		if err := codec.Unmarshal(a.Data, &r.Data); err != nil {
			failure = &ServerError{Code: ErrServer.Code, Description: "unreadable answer: " + err.Error()}
		} else if inner, ok := any(&r.Data).(interface{ failure() *ServerError }); ok {
			failure = inner.failure()
		}
	}
	if failure != nil {
		failure.Server = a.Server
		return r, failure
	}
	return r, nil
}

// decodeAll returns the good answers by server name, and adds the bad ones to err.
func decodeAll[T any](answers []answer, err error) ([]Reply[T], error) {
	slices.SortFunc(answers, func(a, b answer) int {
		return cmp.Or(strings.Compare(a.Server.Name, b.Server.Name), strings.Compare(a.Server.ID, b.Server.ID))
	})
	replies, errs := make([]Reply[T], 0, len(answers)), []error{err}
	for _, a := range answers {
		r, err := decodeAnswer[T](a)
		if errs = append(errs, err); err == nil {
			replies = append(replies, r)
		}
	}
	return replies, errors.Join(errs...)
}

func ask[T any](ctx context.Context, c *Client, q request) ([]Reply[T], error) {
	return decodeAll[T](c.gather(ctx, &q))
}
