package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"mime"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

// call is a request as the host takes it.
type call struct {
	pattern string
	payload core.Raw
	streams bool
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// maxPooled keeps a rare large body from staying in memory.
const maxPooled = 128 << 10

func (g *Gateway) serve(w http.ResponseWriter, r *http.Request, rt *route) {
	buffer, _ := buffers.Get().(*bytes.Buffer)
	defer func() {
		if buffer.Reset(); buffer.Cap() <= maxPooled {
			buffers.Put(buffer)
		}
	}()
	if p := g.read(w, r, buffer); p != nil {
		g.refuse(w, p)
		return
	}
	ctx := g.withMetadata(r)
	c, err := g.plan(ctx, r, rt, bytes.TrimSpace(bytes.TrimPrefix(buffer.Bytes(), []byte("\ufeff"))))
	var reply core.Raw
	switch {
	case err != nil:
	case c.streams:
		g.stream(ctx, w, r, rt, c)
		return
	default:
		err = g.host.Act(ctx, c.pattern, c.payload, &reply, withTrace(rt.opts, r)...)
	}
	if err != nil {
		g.refuse(w, g.problemOf(rt, err))
		return
	}
	status := rt.Status
	if empty := len(reply) == 0 || string(reply) == "null"; empty || status == http.StatusNoContent {
		g.limitWriting(w)
		w.WriteHeader(cmp.Or(status, http.StatusNoContent))
		return
	}
	g.respond(w, cmp.Or(status, http.StatusOK), "application/json", reply)
}

func (g *Gateway) respond(w http.ResponseWriter, status int, contentType string, body []byte) {
	g.limitWriting(w)
	values, header := []string{contentType, "nosniff", strconv.Itoa(len(body))}, w.Header()
	header["Content-Type"], header["X-Content-Type-Options"], header["Content-Length"] = values[0:1:1], values[1:2:2], values[2:]
	w.WriteHeader(status)
	_, _ = w.Write(body) //nolint:gosec // JSON, sent as such; an error means that the client has gone
}

// limitWriting gives the client its time to take what comes next. A writer without deadlines has no limit.
func (g *Gateway) limitWriting(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(g.cfg.IOTimeout))
}

// read checks how a request was sent, and takes its body.
func (g *Gateway) read(w http.ResponseWriter, r *http.Request, into *bytes.Buffer) *problem {
	// A browser sends some POSTs without a preflight, and any page can aim one at loopback.
	if g.origins.Check(r) != nil && (g.cors == nil || !g.cors.OriginAllowed(r)) {
		return newProblem(http.StatusForbidden, "pages of this origin cannot call the gateway")
	}
	if r.ContentLength == 0 || r.Body == nil {
		return nil
	}
	tooLarge := func() *problem {
		return newProblem(http.StatusRequestEntityTooLarge, "the body is larger than "+g.cfg.MaxBody.String())
	}
	if r.ContentLength > int64(g.cfg.MaxBody) {
		return tooLarge()
	}
	if !isJSON(r.Header.Get("Content-Type")) || r.Header.Get("Content-Encoding") != "" {
		return newProblem(http.StatusUnsupportedMediaType, "send the body as application/json, uncompressed")
	}
	// The gateway's own server has this limit already.
	control, mounted := http.NewResponseController(w), r.Context().Value(http.ServerContextKey) != any(&g.server.http)
	if mounted {
		_ = control.SetReadDeadline(time.Now().Add(g.cfg.IOTimeout))
	}
	_, err := into.ReadFrom(http.MaxBytesReader(w, r.Body, int64(g.cfg.MaxBody)))
	switch _, over := errors.AsType[*http.MaxBytesError](err); {
	case over:
		return tooLarge()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return newProblem(http.StatusRequestTimeout, "the body did not arrive within "+g.cfg.IOTimeout.String())
	case err != nil:
		return newProblem(http.StatusBadRequest, "the body is incomplete")
	case mounted:
		_ = control.SetReadDeadline(time.Time{}) // or it would end a long call
	}
	return nil
}

func isJSON(contentType string) bool {
	if contentType == "application/json" || contentType == "" {
		return true
	}
	media, _, _ := mime.ParseMediaType(contentType)
	return media == "application/json" || strings.HasSuffix(media, "+json")
}

func (g *Gateway) withMetadata(r *http.Request) context.Context {
	ctx, authorization := r.Context(), r.Header.Get("Authorization")
	if scheme, _, _ := strings.Cut(authorization, " "); strings.EqualFold(scheme, "Bearer") {
		ctx = core.WithMeta(ctx, core.MetaAuthorization, authorization)
	}
	for header, key := range g.cfg.Metadata {
		if value := r.Header.Get(header); value != "" {
			ctx = core.WithMeta(ctx, key, value)
		}
	}
	return ctx
}

var traceHeaders = []string{"Traceparent", "Tracestate"}

func withTrace(opts []core.CallOption, r *http.Request) []core.CallOption {
	for _, name := range traceHeaders {
		if values := r.Header[name]; values != nil {
			opts = append(slices.Clip(opts), core.Header(strings.ToLower(name), strings.Join(values, ",")))
		}
	}
	return opts
}

// plan makes a request's message, and checks that it leads to an action that the route exposes.
func (g *Gateway) plan(ctx context.Context, r *http.Request, rt *route, body []byte) (c call, err error) {
	if c.pattern, err = rt.act(r); err != nil {
		return c, err
	}
	known := g.catalogOf(ctx, rt)
	for relearned := false; ; relearned = true {
		if c.payload, err = rt.payload(r, body, known); err != nil {
			return c, err
		}
		winner, err := g.winner(ctx, rt, c, known)
		if err != nil {
			return c, err
		}
		if winner.Pattern == "" || known.has(winner) || relearned {
			c.streams = rt.streams(cmp.Or(known.actions[winner.Pattern], known.main))
			return c, nil
		}
		known = g.learn(ctx, rt, winner) // with its types, the message may come out differently
	}
}

func (g *Gateway) winner(ctx context.Context, rt *route, c call, known *catalog) (core.Winner, error) {
	if rt.unchecked() {
		return core.Winner{}, nil // so it works without access to the routing table
	}
	winner, err := g.host.Winner(ctx, c.pattern, c.payload)
	if err != nil || winner.Pattern == "" || known.actions[winner.Pattern] != nil {
		return winner, err
	}
	if _, fields, err := core.ParsePattern(winner.Pattern); err != nil || !rt.allows(fields) {
		g.warn(rt, "refused a request that leads to an action that the route does not expose", "pattern", winner.Pattern)
		return winner, core.ErrNotFound
	}
	return winner, nil
}

func (rt *route) streams(a *action) bool { return rt.Stream || a.notes[requestmany.NoteStream] != "" }
