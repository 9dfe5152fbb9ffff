package gateway

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/patchbay-go/patchbay/core"
)

// smallBody is the size up to which a body may use the part of the budget that is kept for ordinary requests.
const smallBody = 16 << 10

// hold counts n more bytes against the budget until the request ends.
func (x *exchange) hold(n int, large bool) error {
	if !x.budget.Take(n, large) {
		return x.errFull()
	}
	x.held += n
	return nil
}

func (x *exchange) errFull() error {
	x.warn(x.rt, "refused a request, since unfinished bodies and unread replies have reached max_buffered")
	return core.ErrOverloaded
}

func errTooLarge(what string, limit core.Size) error {
	return newProblem(http.StatusRequestEntityTooLarge, "the "+what+" is larger than "+limit.String())
}

// readBody checks how a request was sent, and takes its body.
func (x *exchange) readBody() error {
	switch r := x.r; {
	case r.ContentLength == 0 || r.Body == nil:
		return x.hold(0, false)
	case r.ContentLength > int64(x.cfg.MaxBody):
		return errTooLarge("body", x.cfg.MaxBody)
	case !isJSON(r.Header.Get("Content-Type")) || r.Header.Get("Content-Encoding") != "":
		return newProblem(http.StatusUnsupportedMediaType, "send the body as application/json, uncompressed")
	}
	// The gateway's own server has this limit already.
	control, mounted := http.NewResponseController(x.w), x.r.Context().Value(http.ServerContextKey) != any(&x.server.http)
	if mounted {
		_ = control.SetReadDeadline(time.Now().Add(x.cfg.IOTimeout))
	}
	limit := int(x.cfg.MaxBody)
	if x.r.ContentLength > 0 {
		limit = int(x.r.ContentLength)
	}
	if err := x.hold(cap(x.room.body), false); err != nil {
		return err
	} else if err := x.fill(x.r.Body, limit); err != nil {
		return err
	}
	if x.consumed = true; mounted {
		_ = control.SetReadDeadline(time.Time{}) // or it would end a long call
	}
	if x.body = bytes.TrimSpace(withoutBOM(x.room.body)); !utf8.Valid(x.body) {
		return core.ErrInvalid.Withf("the body is not UTF-8")
	}
	return nil
}

// fill reads into the room's body. It takes memory as the bytes come, so that a client cannot claim it with a header alone.
func (x *exchange) fill(from io.Reader, limit int) error {
	body := x.room.body[:0]
	for {
		if len(body) == cap(body) {
			size := min(max(4*len(body), 1<<10), limit+1) // the last byte shows the end, or an excess
			if err := x.hold(size-cap(body), size > smallBody); err != nil {
				return err
			}
			body = append(make([]byte, 0, size), body...)
		}
		n, err := from.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
		switch x.room.body = body; {
		case len(body) > limit:
			return errTooLarge("body", x.cfg.MaxBody)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return x.unreadable(err)
		}
	}
}

// unreadable says why a body could not be read.
func (x *exchange) unreadable(err error) error {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	} else if over, ok := errors.AsType[*http.MaxBytesError](err); ok { // of the server that mounts the gateway
		return errTooLarge("body", core.Size(over.Limit))
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return newProblem(http.StatusRequestTimeout, "the body did not arrive within "+x.cfg.IOTimeout.String())
	}
	return newProblem(http.StatusBadRequest, "the body is incomplete or malformed")
}

func isJSON(contentType string) bool {
	if contentType == "application/json" || contentType == "" {
		return true
	}
	media, _, _ := mime.ParseMediaType(contentType)
	return media == "application/json" || strings.HasSuffix(media, "+json")
}
