package console

import (
	"context"
	"embed"
	"encoding/json"
	"io/fs"
	"net/http"
	"strconv"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/console/internal/watch"
)

//go:embed assets
var assets embed.FS

const (
	// requestTime bounds the work for one request.
	requestTime = time.Minute
	maxRequest  = 4 << 20
)

var errReadOnly = core.NewError(http.StatusForbidden, "ReadOnly", "this console is read-only")

// endpoint returns what is sent as JSON.
type endpoint func(*http.Request) (any, error)

func (c *Console) routes() http.Handler {
	files, _ := fs.Sub(assets, "assets") // the name is valid
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(files))
	for pattern, e := range map[string]endpoint{
		"GET /api/system":   c.getSystem,
		"GET /api/route":    c.getRoute,
		"GET /api/calls":    c.getCalls,
		"GET /api/trace":    c.getTrace,
		"GET /api/durable":  c.getDurable,
		"GET /api/letters":  c.getLetters,
		"GET /api/servers":  c.getServers,
		"POST /api/explain": withBody(c.explain),
		"POST /api/call":    c.changing(withBody(c.call)),
		"POST /api/replay":  c.changing(withBody(c.replay)),
	} {
		mux.Handle(pattern, e)
	}
	return mux
}

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), requestTime)
	defer cancel()
	r.Body = http.MaxBytesReader(w, r.Body, maxRequest)
	answer, err := e(r.WithContext(ctx))
	if err == nil {
		respond(w, http.StatusOK, answer)
		return
	}
	status := core.AsError(err).Code
	if status < 400 || status > 599 {
		status = http.StatusInternalServerError
	}
	refuse(w, status, err.Error())
}

func respond(w http.ResponseWriter, status int, answer any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(answer) // it fails only if the browser has left
}

func refuse(w http.ResponseWriter, status int, reason string) {
	respond(w, status, map[string]string{"error": reason})
}

// changing marks an endpoint that can change the system.
func (c *Console) changing(e endpoint) endpoint {
	if c.cfg.ReadOnly {
		return func(*http.Request) (any, error) { return nil, errReadOnly }
	}
	return e
}

func withBody[In any](handle func(context.Context, In) (any, error)) endpoint {
	return func(r *http.Request) (any, error) {
		var in In
		decoder := json.NewDecoder(r.Body)
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&in); err != nil {
			return nil, core.ErrInvalid.Withf("the request's body: %w", err)
		}
		return handle(r.Context(), in)
	}
}

// getSystem leaves out a survey that the page already has.
func (c *Console) getSystem(r *http.Request) (any, error) {
	system, err := c.watcher.System(r.Context())
	if err != nil || r.FormValue("after") == strconv.FormatInt(system.Survey, 10) {
		return struct{}{}, err
	}
	return struct {
		*watch.System
		ReadOnly bool `json:"readOnly"`
	}{system, c.cfg.ReadOnly}, nil
}

func (c *Console) getCalls(r *http.Request) (_ any, err error) {
	filter := watch.Filter{Words: r.FormValue("q"), Errors: r.FormValue("errors") == "true"}
	if text := r.FormValue("slower"); text != "" {
		if filter.Slower, err = time.ParseDuration(text); err != nil {
			return nil, core.ErrInvalid.Withf("slower: %w", err)
		}
	}
	_, err = c.watcher.System(r.Context()) // keeps the tap open
	calls, sampled := c.watcher.Calls(filter)
	return map[string]any{"calls": calls, "sampled": sampled}, err
}

func (c *Console) getTrace(r *http.Request) (any, error) {
	return map[string]any{"spans": c.watcher.Trace(r.FormValue("id"))}, nil
}
