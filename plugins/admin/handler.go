package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/pprof"
	"strconv"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/control"
)

const maxProfileSeconds = 600

type reloadReply struct {
	Changed []string `json:"changed"`
}

type levelReply struct {
	Level string `json:"level"`
}

func (a *Admin) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /calls", func(w http.ResponseWriter, _ *http.Request) { reply(w, a.Calls()) })
	mux.HandleFunc("GET /config", a.withProgram(func(w http.ResponseWriter, _ *http.Request, p control.Program) { reply(w, p.Settings()) }))
	mux.HandleFunc("POST /reload", a.withProgram(reload))
	mux.HandleFunc("GET /level", a.withProgram(a.level))
	mux.HandleFunc("PUT /level/{level}", a.withProgram(a.level))
	// Package net/http/pprof is not used, since importing it opens the profiles on a program's default mux too.
	mux.HandleFunc("GET /debug/pprof/{name}", profile)
	return mux
}

func reply(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // the client has left
}

func (a *Admin) withProgram(serve func(http.ResponseWriter, *http.Request, control.Program)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if program, ok := control.From(a.host); ok {
			serve(w, r, program)
		} else {
			http.Error(w, "only a program on app.Main has this", http.StatusNotImplemented)
		}
	}
}

func reload(w http.ResponseWriter, r *http.Request, program control.Program) {
	changed, err := program.Reload(r.Context())
	if err != nil {
		http.Error(w, "reload refused; the running configuration stays\n"+err.Error(), http.StatusConflict)
		return
	}
	reply(w, reloadReply{append([]string{}, changed...)})
}

func (a *Admin) level(w http.ResponseWriter, r *http.Request, program control.Program) {
	current := program.LogLevel()
	if current == nil {
		http.Error(w, "this program has a logger of its own", http.StatusNotImplemented)
		return
	}
	if text := r.PathValue("level"); text != "" {
		var level slog.Level
		if level.UnmarshalText([]byte(text)) != nil {
			http.Error(w, "the level must be debug, info, warn or error", http.StatusBadRequest)
			return
		}
		a.host.Logger().Warn("the log level is changed, until the next reload", "to", level)
		current.Set(level)
	}
	reply(w, levelReply{strings.ToLower(current.Level().String())})
}

// profile answers as net/http/pprof does, where "profile" is the CPU's.
func profile(w http.ResponseWriter, r *http.Request) {
	var data bytes.Buffer
	var err error
	query := r.URL.Query()
	if name := r.PathValue("name"); name == "profile" {
		err = profileCPU(r.Context(), &data, cmp.Or(query.Get("seconds"), "30"))
	} else if p := pprof.Lookup(name); p != nil {
		debug, _ := strconv.Atoi(query.Get("debug")) // the default is 0
		err = p.WriteTo(&data, debug)
	} else {
		err = fmt.Errorf("there is no profile %q", name)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = data.WriteTo(w) // the client has left
}

func profileCPU(ctx context.Context, into *bytes.Buffer, text string) error {
	seconds, err := strconv.ParseFloat(text, 64)
	if err != nil || !(seconds > 0 && seconds <= maxProfileSeconds) {
		return fmt.Errorf("seconds must be above 0 and at most %d", maxProfileSeconds)
	}
	if err := pprof.StartCPUProfile(into); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()
	select {
	case <-time.After(time.Duration(seconds * float64(time.Second))):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
