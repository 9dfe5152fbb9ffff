package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/upload"
)

const (
	// uploadCost is what an upload's buffers take of the budget.
	uploadCost = 256 << 10
	// uploadStep is how many bytes a client has to send within each io_timeout.
	uploadStep = 32 << 10
)

// takesUpload reports whether the request's body is a file.
func (x *exchange) takesUpload(ctx context.Context) bool {
	if !x.rt.hasBody() || x.rt.Upload {
		return x.rt.Upload
	}
	known := x.catalogOf(ctx, x.rt)
	if len(known.actions) == 0 && x.r.ContentLength != 0 {
		_, _ = x.plan(ctx, driver.Winner{}) // learns of a service that has just started
		known = x.rt.catalog.Load()
	}
	return x.rt.uploads(known.main)
}

// serveUpload takes a raw body, or the file of a multipart form, to the action.
func (x *exchange) serveUpload(ctx context.Context) error {
	r, limit := x.r, cmp.Or(x.rt.MaxUpload, x.cfg.MaxUpload)
	if r.ContentLength > int64(limit) {
		return errTooLarge("upload", limit)
	} else if r.Header.Get("Content-Encoding") != "" {
		return newProblem(http.StatusUnsupportedMediaType, "send the file with no Content-Encoding")
	} else if err := x.hold(uploadCost+cap(x.room.body), true); err != nil {
		return err
	}
	body := &pacedBody{
		body: cmp.Or[io.Reader](r.Body, http.NoBody), control: http.NewResponseController(x.w),
		left: int64(limit), tooLarge: errTooLarge("upload", limit), timeout: x.cfg.IOTimeout,
	}
	body.setDeadline(time.Time{})
	x.sent = body
	defer x.endUpload()

	contentType := r.Header.Get("Content-Type")
	if media, params, _ := mime.ParseMediaType(contentType); media == "multipart/form-data" {
		if err := x.readForm(body, params["boundary"]); err != nil {
			return err
		}
	} else {
		_, params, _ := mime.ParseMediaType(r.Header.Get("Content-Disposition"))
		x.file = &upload.File{Reader: body, Name: params["filename"], ContentType: contentType, Size: max(r.ContentLength, 0)}
	}
	return x.answer(ctx)
}

// endUpload takes the body away from the call, so that the response can be written.
func (x *exchange) endUpload() { x.consumed = errors.Is(x.sent.close(), io.EOF) }

func (x *exchange) upload(ctx context.Context, c call) error {
	if x.rt.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, x.rt.Timeout)
		defer cancel()
	}
	file, sent := *x.file, &blamedReader{Reader: x.file.Reader}
	file.Reader = sent
	err := upload.Act(ctx, x.host, c.pattern, c.payload, file, &x.room.reply, x.withHeaders(append(slices.Clip(c.meant.upload), x.room.keep))...)
	if err == nil {
		x.endUpload()
		return nil
	}
	failure := sent.failure()
	if failure == nil && x.r.Context().Err() != nil { // net/http ends it before a Read that has failed returns
		failure = x.sent.close()
	}
	if failure == nil || failure == io.EOF || errors.Is(failure, errEnded) { //nolint:errorlint // as io.Reader defines it
		return err
	}
	return x.unreadable(failure)
}

// readForm adds a form's fields to the query, up to its file.
func (x *exchange) readForm(body *pacedBody, boundary string) error {
	const fieldCost = 64
	// Until the file begins, max_body is the limit.
	head := &io.LimitedReader{R: body, N: int64(x.cfg.MaxBody) + uploadStep}
	form := multipart.NewReader(head, boundary)
	failed := func(err error) error {
		if head.N <= 0 {
			return errTooLarge("form before its file", x.cfg.MaxBody)
		}
		return x.unreadable(err)
	}
	if x.query == nil {
		x.query = url.Values{}
	}
	for {
		part, err := form.NextPart()
		if err == io.EOF { //nolint:errorlint // a wrapped one is a form that breaks off
			return newProblem(http.StatusBadRequest, "the form has no file")
		} else if err != nil {
			return failed(err)
		}
		if part.FileName() != "" {
			head.N = math.MaxInt64
			x.file = &upload.File{Reader: &formFile{form, part, body}, Name: part.FileName(), ContentType: part.Header.Get("Content-Type")}
			return nil
		}
		if err := x.hold(len(part.FormName())+fieldCost, true); err != nil {
			return err
		} else if err := x.fill(part, int(x.cfg.MaxBody)); head.N <= 0 {
			return failed(err)
		} else if err != nil {
			return err
		}
		x.query.Add(part.FormName(), string(x.room.body))
		if err := x.hold(len(x.room.body), true); err != nil {
			return err
		}
	}
}

// formFile is a form's file. It ends in io.EOF only if the form ends with it, since a later part would be lost.
type formFile struct {
	form *multipart.Reader
	part *multipart.Part
	body io.Reader
}

func (f *formFile) Read(p []byte) (int, error) {
	n, err := f.part.Read(p)
	if err != io.EOF { //nolint:errorlint // as io.Reader defines it
		return n, err
	}
	if _, err = f.form.NextPart(); err == nil {
		return n, newProblem(http.StatusBadRequest, "a form must have one file, as its last part")
	}
	_, _ = io.CopyN(io.Discard, f.body, uploadStep) // reaching the end lets the connection serve again
	return n, err
}

// blamedReader remembers that the client's file broke off, which the call's error would not tell from other failures.
type blamedReader struct {
	io.Reader
	mu  sync.Mutex
	err error
}

func (b *blamedReader) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // as io.Reader defines it
		b.mu.Lock()
		defer b.mu.Unlock()
		b.err = err
	}
	return n, err
}

func (b *blamedReader) failure() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.err
}

// pacedBody limits a body's size, and the time that the gateway waits for each step of it.
// The time in which the handler does not read is not the client's.
type pacedBody struct {
	body     io.Reader
	control  *http.ResponseController
	timeout  time.Duration
	tooLarge error

	reading sync.Mutex
	left    int64
	step    int
	waited  time.Duration // for this step
	err     error
}

var errEnded = errors.New("the request has ended")

func (b *pacedBody) setDeadline(at time.Time) bool { return b.control.SetReadDeadline(at) == nil }

func (b *pacedBody) Read(p []byte) (n int, _ error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	if b.err != nil {
		return 0, b.err
	}
	start := time.Now()
	b.setDeadline(start.Add(b.timeout - b.waited))
	if n, b.err = b.body.Read(p); b.err == nil {
		b.setDeadline(time.Time{})
	} else if errors.Is(b.err, os.ErrDeadlineExceeded) && b.waited+time.Since(start) < b.timeout {
		b.err = errEnded // by close
	}
	if b.step, b.waited = b.step+n, b.waited+time.Since(start); b.step >= uploadStep {
		b.step, b.waited = 0, 0
	}
	if b.left -= int64(n); b.left < 0 {
		n, b.err = 0, b.tooLarge
	}
	return n, b.err
}

// close ends a Read that is under way. It returns io.EOF if the body was read to its end,
// errEnded if more of it may come, and otherwise why it broke off.
func (b *pacedBody) close() error {
	for !b.reading.TryLock() {
		if !b.setDeadline(time.Now()) {
			return errEnded // nothing can interrupt it
		}
		time.Sleep(time.Millisecond)
	}
	defer b.reading.Unlock()
	b.err = cmp.Or(b.err, errEnded)
	return b.err
}
