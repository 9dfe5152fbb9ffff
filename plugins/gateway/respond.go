package gateway

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	anyBytes = "application/octet-stream"
	// hurryTime is how long a client has for a write that the budget has no room for.
	hurryTime = time.Second
)

// respond sends a whole response. With no content type it has no body.
func (x *exchange) respond(status int, contentType string, body []byte) {
	x.leaveBody()
	if contentType != "" {
		x.describeBody(contentType)
		x.w.Header()["Content-Length"] = []string{strconv.Itoa(len(body))}
	}
	x.limitWriting(len(body))
	defer x.budget.Release(len(body))
	if x.w.WriteHeader(status); len(body) > 0 {
		_, _ = x.w.Write(body) // an error means that the client has gone
	}
}

// leaveBody keeps net/http from waiting for the rest of a body before it sends the response.
func (x *exchange) leaveBody() {
	if x.r.ContentLength != 0 && !x.consumed && x.r.ProtoMajor == 1 {
		x.w.Header().Set("Connection", "close")
		_ = http.NewResponseController(x.w).SetReadDeadline(time.Now().Add(hurryTime))
	}
}

func (x *exchange) describeBody(contentType string) {
	values, header := []string{contentType, "nosniff"}, x.w.Header()
	header["Content-Type"], header["X-Content-Type-Options"] = values[0:1:1], values[1:]
	// A file that one user has uploaded must not run scripts under the gateway's origin for another.
	if lower := strings.ToLower(contentType); strings.Contains(lower, "html") || strings.Contains(lower, "xml") {
		if header.Get("Content-Security-Policy") == "" {
			header.Set("Content-Security-Policy", "sandbox")
		}
	}
}

// limitWriting counts the bytes that the next write holds, which the caller has to release, and gives
// the client its time to take it. A writer without deadlines has no limit.
func (x *exchange) limitWriting(holding int) {
	limit := x.cfg.IOTimeout
	if !x.budget.Force(holding) && holding > smallBody {
		limit = min(limit, hurryTime)
	}
	_ = http.NewResponseController(x.w).SetWriteDeadline(time.Now().Add(limit))
}

// unlimitWriting is for the time between writes, which is not the client's doing.
func (x *exchange) unlimitWriting() {
	_ = http.NewResponseController(x.w).SetWriteDeadline(time.Time{})
}

// writeNow sends a part of a response.
func (x *exchange) writeNow(holding int, parts ...[]byte) error {
	x.limitWriting(holding)
	defer x.budget.Release(holding)
	defer x.unlimitWriting()
	for _, part := range parts {
		if _, err := x.w.Write(part); err != nil {
			return err
		}
	}
	if err := http.NewResponseController(x.w).Flush(); !errors.Is(err, http.ErrNotSupported) {
		return err
	}
	return nil
}
