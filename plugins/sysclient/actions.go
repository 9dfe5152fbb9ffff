package sysclient

import (
	"context"
	"reflect"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Topic is the topic of the plugin's actions and events.
const Topic = "sys"

// query is a method of Client as an action, and for the command "sys get".
type query struct {
	name  string
	types core.RouteOption
	run   func(ctx context.Context, c *Client, decode func(options any) error) (any, error)
}

var queries = []query{
	newQuery("idz", (*Client).Idz),
	newQuery("varz", (*Client).Varz),
	newQuery("statsz", (*Client).Statsz),
	newQuery("expvarz", (*Client).Expvarz),
	newQuery("connz", (*Client).Connz),
	newQuery("subsz", (*Client).Subsz),
	newQuery("jsz", (*Client).Jsz),
	newQuery("healthz", (*Client).Healthz),
	newQuery("routez", (*Client).Routez),
	newQuery("gatewayz", (*Client).Gatewayz),
	newQuery("leafz", (*Client).Leafz),
	newQuery("accountz", (*Client).Accountz),
	newQuery("raftz", (*Client).Raftz),
	newQuery("ipqueuesz", (*Client).IPQueuesz),
	newQuery("profilez", (*Client).Profilez),
	newQuery("account_info", (*Client).AccountInfo),
	newQuery("account_connz", (*Client).AccountConnz),
	newQuery("account_subsz", (*Client).AccountSubsz),
	newQuery("account_leafz", (*Client).AccountLeafz),
	newQuery("account_jsz", (*Client).AccountJsz),
	newQuery("account_statz", (*Client).AccountStatz),
	newQuery("account_conns", (*Client).AccountConns),
	newQuery("own_connz", (*Client).OwnConnz),
	newQuery("own_statz", (*Client).OwnStatz),
	newQuery("user", func(c *Client, ctx context.Context, _ struct{}) (User, error) { return c.User(ctx) }),
}

func newQuery[In, Out any](name string, method func(*Client, context.Context, In) (Out, error)) query {
	run := func(ctx context.Context, c *Client, decode func(options any) error) (any, error) {
		var in In
		if err := decode(&in); err != nil {
			return nil, err
		}
		out, err := method(c, ctx, in)
		if v := reflect.ValueOf(out); err != nil && (v.Kind() != reflect.Slice || v.Len() == 0) {
			return nil, err
		}
		return out, err
	}
	return query{name, core.Attach(driver.Types{In: reflect.TypeFor[In](), Out: reflect.TypeFor[Out]()}), run}
}

// handler puts the replies of a query that partly failed into the error's details.
func (q query) handler(c *Client) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		out, err := q.run(ctx, c, req.Decode)
		if err != nil && out != nil {
			return nil, core.AsError(err).WithDetails(out)
		}
		return out, err
	}
}
