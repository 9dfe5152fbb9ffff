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
	"github.com/patchbay-go/patchbay/core/driver"
)

var (
	buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}
	replies = sync.Pool{New: func() any { return new(core.Raw) }}
)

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
	if err := g.answer(w, r, rt, bytes.TrimSpace(withoutBOM(buffer.Bytes()))); err != nil {
		g.refuse(w, g.problemOf(rt, err))
	}
}

func withoutBOM(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\ufeff")) }

// maxTries bounds how often a request follows a change of the routing table.
const maxTries = 3

// answer returns an error only if it has written nothing.
func (g *Gateway) answer(w http.ResponseWriter, r *http.Request, rt *route, body []byte) error {
	ctx := g.withMetadata(r)
	var rival driver.Winner
	for range maxTries {
		c, err := g.plan(ctx, r, rt, body, rival)
		switch {
		case err != nil:
			return err
		case c.streams:
			err = g.stream(ctx, w, r, rt, c)
		default:
			err = g.act(ctx, w, r, rt, c)
		}
		var overtaken bool
		if rival, overtaken = c.meant.rival(err); !overtaken || rt.unchecked() {
			return err
		}
	}
	return core.ErrUnavailable.Withf("the action for the request keeps changing")
}

func (g *Gateway) act(ctx context.Context, w http.ResponseWriter, r *http.Request, rt *route, c call) error {
	room, _ := replies.Get().(*core.Raw)
	defer func() {
		if *room = (*room)[:0]; cap(*room) <= maxPooled {
			replies.Put(room)
		}
	}()
	if err := g.host.Act(ctx, c.pattern, c.payload, room, withTrace(c.meant.act, r)...); err != nil {
		return err
	}
	reply := *room
	if len(reply) == 0 || string(reply) == "null" || rt.Status == http.StatusNoContent {
		g.limitWriting(w)
		w.WriteHeader(cmp.Or(rt.Status, http.StatusNoContent))
	} else {
		g.respond(w, cmp.Or(rt.Status, http.StatusOK), "application/json", reply)
	}
	return nil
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
