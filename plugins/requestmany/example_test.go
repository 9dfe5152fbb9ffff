package requestmany_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// inProcess returns a started host that needs no server.
func inProcess(ctx context.Context) (*core.Host, *requestmany.Many) {
	host, err := core.New(core.Config{Name: "orders"})
	check(err)
	many, err := requestmany.New(host, requestmany.Config{})
	check(err)
	check(host.Start(ctx))
	return host, many
}

type Query struct {
	Limit int `json:"limit"`
}

type Order struct {
	ID int `json:"id"`
}

var List = requestmany.DefineStream[Query, Order]("topic:orders,cmd:list")

func ExampleDefineStream() {
	ctx := context.Background()
	host, many := inProcess(ctx)
	defer func() { check(host.Stop(ctx)) }()

	_, err := List.Add(many, func(ctx context.Context, q Query, send func(Order) error) error {
		for id := range q.Limit {
			if err := send(Order{ID: id}); err != nil {
				return err
			}
		}
		return nil
	})
	check(err)

	for order, err := range List.Act(ctx, many, Query{Limit: 2}) {
		check(err)
		fmt.Println(order.ID)
	}
	// Output:
	// 0
	// 1
}

func ExampleDefineBytes() {
	ctx := context.Background()
	host, many := inProcess(ctx)
	defer func() { check(host.Stop(ctx)) }()

	export := requestmany.DefineBytes[Query]("topic:orders,cmd:export")
	_, err := export.Add(many, func(ctx context.Context, q Query, w io.Writer) error {
		_, err := io.Copy(w, strings.NewReader("id,total\n1,9.50\n"))
		return err
	})
	check(err)

	r := export.Reader(ctx, many, Query{})
	defer r.Close()
	_, err = io.Copy(os.Stdout, r)
	check(err)
	// Output:
	// id,total
	// 1,9.50
}

func ExampleGather() {
	ctx := context.Background()
	host, many := inProcess(ctx)
	defer func() { check(host.Stop(ctx)) }()
	backlog := core.Define[Query, int]("topic:orders,cmd:backlog")
	_, err := backlog.Add(host, func(context.Context, Query) (int, error) { return 12, nil })
	check(err)

	for answer, err := range requestmany.Gather(ctx, many, backlog, Query{}) {
		if err != nil {
			log.Println(answer.Instance.ID, err)
			continue
		}
		fmt.Println(answer.Instance.Service, answer.Value)
	}
	// Output: orders 12
}

// discover is the manual's example of Request, which needs a server.
func discover(ctx context.Context, many *requestmany.Many) (services []string, _ error) {
	for msg, err := range many.Request(ctx, "$SRV.PING", nil, requestmany.Stall(100*time.Millisecond)) {
		if err != nil {
			return nil, err
		}
		services = append(services, string(msg.Data))
	}
	return services, nil
}

func TestTheRequestExample(t *testing.T) {
	t.Parallel()
	caller := join(t, newServer(t), "orders")
	require.NoError(t, caller.host.Flush(t.Context()))
	services, err := discover(t.Context(), caller.Many)
	require.NoError(t, err)
	require.Len(t, services, 1)
	require.Contains(t, services[0], caller.host.ID())
}
