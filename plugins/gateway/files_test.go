package gateway_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/upload"
	"github.com/patchbay-go/patchbay/schema"
)

type document struct {
	ID   int    `json:"id"`
	Size int    `json:"size,omitempty"`
	Type string `json:"type,omitempty"`
	Then string `json:"then,omitempty"`
}

var (
	errFull    = core.NewError(409, "Full", "the folder is full")
	fileRoutes = routes{
		{Method: "GET", Path: "/files/{id}", Pattern: "topic:files,cmd:get"},
		{Method: "GET", Path: "/csv/{id}", Pattern: "topic:files,cmd:get", ContentType: "text/csv"},
		{Method: "PUT", Path: "/files/{id}", Pattern: "topic:files,cmd:put", Status: 201, MaxUpload: 4 << 20},
	}
)

func content(size int) string { return strings.Repeat("\x00\xffab\r\n--", size/8+1)[:size] }

// files reports how each upload's reading ended.
func files(read chan<- error) setup {
	return func(h *core.Host) error {
		many, _ := requestmany.From(h)
		_, getErr := requestmany.DefineBytes[document]("topic:files,cmd:get").Add(many, func(ctx context.Context, in document, w io.Writer) error {
			if in.Type != "" {
				gateway.SetHeader(ctx, "content-type", in.Type)
				gateway.SetHeader(ctx, "Content-Length", fmt.Sprint(in.Size))
				gateway.SetHeader(ctx, "Content-Disposition", "attachment")
			}
			if in.Size > 0 {
				if _, err := io.WriteString(w, content(in.Size)); err != nil {
					return err
				}
			}
			return map[string]error{"fail": errFull}[in.Then]
		})
		put := upload.Define[document, string]("topic:files,cmd:put", core.Doc("Stores a file."), schema.Errors(errFull, core.NewError(500, "Broken", "hunter2")))
		_, putErr := put.Add(h, func(ctx context.Context, in document, file upload.File) (string, error) {
			if in.Then == "refuse" {
				return "", errFull
			}
			sum := sha256.New()
			_, err := io.Copy(sum, file)
			read <- err
			gateway.SetHeader(ctx, "Location", fmt.Sprint("/files/", in.ID))
			return fmt.Sprintf("%d|%s|%s|%d|%x", in.Size, file.Name, file.ContentType, file.Size, sum.Sum(nil)), err
		})
		return errors.Join(getErr, putErr)
	}
}

func TestStreamsOfBytesDownloadAsBytes(t *testing.T) {
	bothWays(t, gateway.Config{Routes: fileRoutes}, []setup{files(nil)}, func(c client) {
		got := c.do("GET /files/1?size=3000000&type=application/pdf", "")
		assert.True(c, content(3_000_000) == got.body)
		for name, want := range map[string]string{
			"Content-Type": "application/pdf", "Content-Length": "3000000", "Content-Disposition": "attachment",
			"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "",
		} {
			assert.Equal(c, want, got.header.Get(name))
		}
		assert.Equal(c, "application/octet-stream", c.do("GET /files/1?size=5", "").header.Get("Content-Type"))
		assert.Equal(c, "text/csv", c.do("GET /csv/1?size=5", "").header.Get("Content-Type"))
		assert.Equal(c, "sandbox", c.do("GET /csv/1?size=5&type=text/html", "").header.Get("Content-Security-Policy"))
		assert.Equal(c, "3000000", c.do("HEAD /files/1?size=3000000&type=a/b", "").header.Get("Content-Length"))
		got = c.do("GET /files/1?type=a/b", "")
		assert.Equal(c, "200 a/b ", fmt.Sprint(got.status, " ", got.header.Get("Content-Type"), " ", got.body))
		got = c.do("GET /files/1?then=fail&type=a/b", "")
		assert.Equal(c, http.StatusConflict, got.status)
		assert.Empty(c, got.header.Get("Content-Disposition"))

		resp, err := c.open(c.Context(), "GET /files/1?size=5&then=fail", "")
		require.NoError(c, err)
		defer resp.Body.Close()
		_, err = io.ReadAll(resp.Body)
		assert.ErrorIs(c, err, io.ErrUnexpectedEOF, "a part must not look whole")
	})
}

// form has the fields in turn. One that starts with @ is a file.
func form(fields ...string) (body, contentType string) {
	var text bytes.Buffer
	w := multipart.NewWriter(&text)
	for i := 0; i < len(fields); i += 2 {
		if name, isFile := strings.CutPrefix(fields[i], "@"); isFile {
			part, _ := w.CreateFormFile("file", name)
			_, _ = io.WriteString(part, fields[i+1])
		} else {
			_ = w.WriteField(name, fields[i+1])
		}
	}
	_ = w.Close()
	return text.String(), w.FormDataContentType()
}

func TestUploads(t *testing.T) {
	t.Parallel()
	big := content(3 << 20)
	sum := sha256.Sum256([]byte(big))
	for _, remote := range []bool{false, true} {
		read := make(chan error, 1)
		var c client
		if cfg := exposing(gateway.Config{Routes: fileRoutes}); remote {
			s := patchbaytest.NewServer(t)
			c = clientOf(t, s.Host(t, "gateway", cfg))
			require.Equal(t, http.StatusServiceUnavailable, c.do("PUT /files/7", "").status)
			s.Host(t, "files", schema.Publish, streaming, files(read))
			require.Eventually(t, func() bool { table, _ := c.host.Table(t.Context(), "files"); return len(table) == 2 }, patience, tick)
		} else {
			c = clientOf(t, patchbaytest.Host(t, cfg, files(read)))
		}

		got := c.do("PUT /files/7?size=2", big, "Content-Type", "image/png", "Content-Disposition", `attachment; filename="a.png"`)
		require.Equal(t, reply{201, fmt.Sprintf(`"2|a.png|image/png|%d|%x"`, len(big), sum), got.header}, got)
		assert.Equal(t, "/files/7", got.header.Get("Location"))
		require.NoError(t, <-read)
		assert.Equal(t, fmt.Sprintf(`"0|||0|%x"`, sha256.Sum256(nil)), c.do("PUT /files/7", "").body)
		require.NoError(t, <-read)

		send := func(fields ...string) reply {
			body, contentType := form(fields...)
			return c.do("PUT /files/7", body, "Content-Type", contentType)
		}
		assert.Equal(t, fmt.Sprintf(`"5|b.bin|application/octet-stream|0|%x"`, sum), send("size", "5", "@b.bin", big).body)
		require.NoError(t, <-read)
		assert.Contains(t, send("@b.bin", "x", "size", "5").body, "as its last part")
		assert.ErrorIs(t, <-read, upload.ErrIncomplete)
		assert.Contains(t, send("size", "5").body, "has no file")
		assert.Contains(t, send("id", "8", "@b.bin", "x").body, "given twice")
		assert.Contains(t, send("size", "x", "@b.bin", "x").body, "must be an integer")

		// These are answered while the client has yet to send the rest.
		const head = "PUT /files/7%s HTTP/1.1\r\nHost: localhost\r\n%s\r\n\r\n"
		long, longType := form("then", strings.Repeat("x", 2<<20), "@b.bin", "x")
		for _, test := range []struct {
			request string
			status  int
			reads   bool
		}{
			{fmt.Sprintf(head, "?then=refuse", "Content-Length: 100"), 409, false},
			{fmt.Sprintf(head, "", "Content-Length: 5000000"), 413, false},
			{fmt.Sprintf(head, "", "Content-Length: 4000000\r\nContent-Type: "+longType) + long, 413, false},
			{fmt.Sprintf(head, "", "Transfer-Encoding: chunked") + "400001\r\n" + content(4<<20+1) + "\r\n", 413, true},
			{fmt.Sprintf(head, "", "Transfer-Encoding: chunked") + "1\r\nx\r\nnonsense\r\n", 400, true},
		} {
			assert.Equal(t, test.status, c.status(test.request), "%.80q", test.request)
			if test.reads {
				assert.ErrorIs(t, <-read, upload.ErrIncomplete)
			}
		}
	}
}

// status sends a request as it is, which may be unfinished.
func (c client) status(request string) int {
	conn := c.dial()
	defer conn.Close()
	go func() { _, _ = io.WriteString(conn, request) }()
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(c, err)
	defer resp.Body.Close()
	return resp.StatusCode
}

func TestAnUploadMayTakeLongButNotStall(t *testing.T) {
	t.Parallel()
	const limit = time.Second
	read := make(chan error, 2)
	c := clientOf(t, patchbaytest.Start(t, core.Config{Timeout: limit}, exposing(gateway.Config{Routes: fileRoutes, IOTimeout: limit}), files(read)))
	stalled := make(chan int)
	go func() {
		stalled <- c.status("PUT /files/7 HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\nabc")
	}()

	body, w := io.Pipe()
	go func() {
		defer w.Close()
		for range 15 {
			time.Sleep(limit / 10)
			_, _ = io.WriteString(w, content(64<<10))
		}
	}()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPut, c.base+"/files/7", body)
	require.NoError(t, err)
	resp, err := c.http.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, http.StatusCreated, resp.StatusCode)
	assert.Equal(t, http.StatusRequestTimeout, <-stalled)
}

func TestHandlersSetResponseHeaders(t *testing.T) {
	sets := adds(rate, func(ctx context.Context, req *core.Request) (any, error) {
		gateway.SetHeader(ctx, "location", "/a\r\nSet-Cookie: a=b")
		req.SetReplyHeader("X-Total", "3")
		req.SetReplyHeader("X-Internal", "hunter2")
		req.SetReplyHeader("Content-Length", "1")
		return 19, nil
	})
	cfg := gateway.Config{Routes: rateRoute, ResponseHeaders: []string{"x-total"}, CORS: gateway.CORS{Origins: []string{"*"}}}
	bothWays(t, cfg, []setup{sets}, func(c client) {
		got := c.do("POST /rate", "", "Origin", "https://example.com")
		assert.Equal(c, "19", got.body)
		assert.Regexp(c, `^/a +Set-Cookie: a=b$`, got.header.Get("Location"))
		assert.Equal(c, "3", got.header.Get("X-Total"))
		assert.Empty(c, got.header.Get("X-Internal")+got.header.Get("Set-Cookie"))
		assert.Regexp(c, "Location.*X-Total", got.header.Get("Access-Control-Expose-Headers"))
	})
}

func TestUnfinishedBodiesHaveOneBound(t *testing.T) {
	t.Parallel()
	c := clientOf(t, patchbaytest.Host(t, named(rate), exposing(gateway.Config{Routes: rateRoute, MaxBuffered: 4 << 20})))
	const size = 900_000
	padded := "{}" + strings.Repeat(" ", size-2)
	request := fmt.Sprintf("POST /rate HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", size, padded)
	require.Equal(t, http.StatusOK, c.status(request))

	// Three fit, and wait for their last byte.
	const clients, fit = 10, 3
	ctx, leave := context.WithCancel(t.Context())
	statuses := make(chan int, clients)
	for range clients {
		conn := c.dial()
		context.AfterFunc(ctx, func() { conn.Close() })
		go func() { _, _ = io.WriteString(conn, request[:len(request)-1]) }()
		go func() {
			if resp, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
				statuses <- resp.StatusCode
				resp.Body.Close()
			}
		}()
	}
	for range clients - fit {
		require.Equal(t, http.StatusTooManyRequests, <-statuses)
	}
	assert.Equal(t, rate, c.do("POST /rate", "{}").body, "ordinary requests still have room")
	leave()
	require.Eventually(t, func() bool { return c.Buffered() == 0 }, patience, tick)
	assert.Equal(t, http.StatusOK, c.status(request))
}

func TestStalledReadersHaveTheSameBound(t *testing.T) {
	t.Parallel()
	const size, bound = 12 << 20, 20 << 20
	huge := core.Raw(bytes.Repeat([]byte("1"), size))
	cfg := gateway.Config{Routes: append(routes{rateRoute[0]}, feedRoutes...), MaxBuffered: bound, IOTimeout: time.Hour}
	h := patchbaytest.Start(t, core.Config{MaxPayload: 2 * size, Logger: discard}, exposing(cfg), feeds(make(chan error, 1000)),
		adds(rate, func(context.Context, *core.Request) (any, error) { return huge, nil }))
	c := clientOf(t, h)
	ctx, leave := context.WithCancel(t.Context())
	stall := func(request string) int {
		resp, err := c.open(ctx, request, "")
		require.NoError(t, err)
		t.Cleanup(func() { resp.Body.Close() })
		return resp.StatusCode
	}
	require.Equal(t, http.StatusOK, stall("POST /rate"))
	require.Equal(t, http.StatusOK, stall("POST /rate"), "it is past the bound, so it has little time")
	require.Eventually(t, func() bool { return c.Buffered() < bound }, patience, tick)
	assert.GreaterOrEqual(t, c.Buffered(), size, "the first keeps its io_timeout")

	require.Eventually(t, func() bool { return stall("GET /feed?then=flood") == http.StatusTooManyRequests }, patience, 100*time.Millisecond)
	leave()
	require.Eventually(t, func() bool { return c.Buffered() == 0 }, patience, tick)
}

func TestFilesOverHTTP2(t *testing.T) {
	t.Parallel()
	c := clientOf(t, patchbaytest.Host(t, exposing(gateway.Config{Address: gateway.Off, Routes: fileRoutes}), files(make(chan error, 1))))
	theirs := httptest.NewUnstartedServer(c.Handler())
	theirs.EnableHTTP2 = true
	theirs.StartTLS()
	defer theirs.Close()
	c.http, c.base = theirs.Client(), theirs.URL
	big := content(3 << 20)
	assert.Contains(t, c.do("PUT /files/7", big).body, fmt.Sprintf("%x", sha256.Sum256([]byte(big))))
	assert.Equal(t, http.StatusConflict, c.do("PUT /files/7?then=refuse", big).status)
	assert.True(t, big == c.do(fmt.Sprint("GET /files/7?size=", len(big)), "").body)
}
