package gateway

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

const idempotencyKey = "Idempotency-Key"

// callHeaders are the request's headers that become the call's, each with its name there.
var callHeaders = [][2]string{{"Traceparent", "traceparent"}, {"Tracestate", "tracestate"}, {idempotencyKey, idempotencyKey}}

// replyHeaders are the reply's headers that always reach the client.
var replyHeaders = []string{
	"Location", "Content-Location", "Content-Disposition", "Content-Language", "Cache-Control", "Etag", "Expires", "Last-Modified", "Link", "Retry-After", "Vary",
	"Idempotent-Replayed",
}

// ownHeaders frame a response, so Config.ResponseHeaders cannot list them.
var ownHeaders = []string{"Connection", "Content-Length", "Keep-Alive", "Trailer", "Transfer-Encoding", "Upgrade"}

// SetHeader sets a header of the HTTP response to the call that a handler serves. It is a NATS
// header of the reply, so the handler's host needs no gateway. A stream's handler must call it before it sends anything.
//
// The gateway passes on Location, Content-Type, Content-Disposition, the headers for caching, a
// download's Content-Length and those in Config.ResponseHeaders. A failed call passes on none.
func SetHeader(ctx context.Context, name, value string) {
	switch req := core.RequestFrom(ctx); {
	case req == nil:
	case req.Kind == requestmany.KindStream:
		requestmany.SetHeader(ctx, name, value)
	default:
		req.SetReplyHeader(name, value)
	}
}

func (x *exchange) withMetadata() context.Context {
	ctx := x.r.Context()
	if x.authorization != "" {
		ctx = core.WithMeta(ctx, core.MetaAuthorization, x.authorization)
	}
	for header, key := range x.cfg.Metadata {
		if value := x.r.Header.Get(header); value != "" {
			ctx = core.WithMeta(ctx, key, value)
		}
	}
	return ctx
}

func (x *exchange) withHeaders(opts []core.CallOption) []core.CallOption {
	for _, names := range callHeaders {
		if values := x.r.Header[names[0]]; values != nil {
			opts = append(slices.Clip(opts), core.Header(names[1], strings.Join(values, ",")))
		}
	}
	return opts
}

// passHeaders copies a reply's headers to the response, but returns its content type.
func (x *exchange) passHeaders(reply nats.Header) (contentType string) {
	for name, values := range reply {
		switch name = http.CanonicalHeaderKey(name); {
		case slices.Contains(replyHeaders, name) || slices.Contains(x.cfg.ResponseHeaders, name):
			x.w.Header()[name] = append(x.w.Header()[name], values...)
		case name != "Content-Type" && name != "Content-Length" && !strings.HasPrefix(name, "Patchbay-") && !strings.HasPrefix(name, "Nats-"):
			if !x.rt.toldOfHeader.Swap(true) {
				x.warn(x.rt, "a reply's header is not passed on; list it in response_headers", "header", name)
			}
		}
	}
	return headerValue(reply, "Content-Type")
}

// headerValue ignores letter case, which NATS does not.
func headerValue(header nats.Header, name string) string {
	for key := range header {
		if strings.EqualFold(key, name) {
			return header.Get(key)
		}
	}
	return ""
}
