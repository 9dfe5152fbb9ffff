package console

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/console/internal/watch"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/schema"
)

const (
	// maxShown is how many bytes of a body the page gets.
	maxShown = 64 << 10
	// streamValues is how many values of a streamed reply are read.
	streamValues = 20
)

// routeDetails is what the page needs to show one route and to make its form.
type routeDetails struct {
	Replicas []watch.Replica `json:"replicas"`
	Doc      string          `json:"doc,omitempty"`
	In       schema.Schema   `json:"in,omitempty"`
	Out      schema.Schema   `json:"out,omitempty"`
	// Pattern is the route's without its regular expressions, and Fixed lists its keys.
	Pattern string   `json:"pattern"`
	Fixed   []string `json:"fixed"`
}

func (c *Console) getRoute(r *http.Request) (any, error) {
	key := watch.Key{Kind: r.FormValue("kind"), Service: r.FormValue("service"), Pattern: r.FormValue("pattern")}
	canonical, fields, err := driver.ParsePattern(key.Pattern)
	if err != nil {
		return nil, err
	}
	replicas, info := c.watcher.Replicas(key)
	d := routeDetails{Replicas: replicas, Doc: info.Notes[driver.NoteDoc], Pattern: canonical}
	d.In, d.Out, _ = schema.Of(info) // without a schema, the form takes JSON
	var pairs []string
	for _, f := range fields {
		if f.Value != nil {
			d.Fixed, pairs = append(d.Fixed, f.Key), append(pairs, f.Key+":"+string(f.Value))
		}
	}
	if literal, _, err := driver.ParsePattern(strings.Join(pairs, ",")); err == nil {
		d.Pattern = literal
	}
	return d, nil
}

type explainRequest struct {
	// Message is a pattern or a JSON object.
	Message string `json:"message"`
}

func (c *Console) explain(ctx context.Context, in explainRequest) (any, error) {
	pattern, payload := strings.TrimSpace(in.Message), ""
	if strings.HasPrefix(pattern, "{") {
		pattern, payload = "", pattern
	}
	ctx, cancel := context.WithTimeout(ctx, c.host.Config().Timeout)
	defer cancel()
	verdicts, err := c.host.Driver().Explain(ctx, pattern, payloadOf(payload))
	return map[string]any{"verdicts": append([]driver.Verdict{}, verdicts...)}, err
}

func payloadOf(text string) any {
	if text = strings.TrimSpace(text); text != "" {
		return core.Raw(text)
	}
	return nil
}

type callRequest struct {
	Pattern string `json:"pattern"`
	// Payload is JSON as text, which keeps its numbers exact in a browser.
	Payload string `json:"payload"`
	Token   string `json:"token"`
	Event   bool   `json:"event"`
	// Stream is the format of a route that streams its reply.
	Stream string `json:"stream"`
}

// callOutcome describes a call, also one that failed.
type callOutcome struct {
	Result    string        `json:"result,omitempty"`
	Truncated bool          `json:"truncated,omitempty"`
	Error     *core.Error   `json:"error,omitempty"`
	Took      time.Duration `json:"took"`
	Trace     string        `json:"trace"`
}

func (c *Console) call(ctx context.Context, in callRequest) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, c.host.Config().Timeout)
	defer cancel()
	if token := strings.TrimPrefix(strings.TrimSpace(in.Token), "Bearer "); token != "" {
		ctx = core.WithMeta(ctx, core.MetaAuthorization, "Bearer "+token)
	}
	var ids [24]byte
	rand.Read(ids[:])
	outcome := callOutcome{Trace: hex.EncodeToString(ids[:16])}
	// Local routes act with the host's credentials, so the page must not reach them.
	opts := []core.CallOption{core.Attach(driver.External), core.Header("traceparent", fmt.Sprintf("00-%s-%x-01", outcome.Trace, ids[16:]))}

	var err error
	start := time.Now()
	switch payload := payloadOf(in.Payload); {
	case in.Event:
		if err = c.host.Publish(ctx, in.Pattern, payload, opts...); err == nil {
			err = c.host.Flush(ctx)
		}
	case in.Stream != "":
		outcome.Result, outcome.Truncated, err = c.readStream(ctx, in, opts)
	default:
		var reply core.Raw
		err = c.host.Act(ctx, in.Pattern, payload, &reply, opts...)
		outcome.Result = readable(reply)
	}
	if outcome.Took = time.Since(start); err != nil {
		outcome.Error = core.AsError(err)
	}
	return outcome, nil
}

func (c *Console) readStream(ctx context.Context, in callRequest, opts []core.CallOption) (text string, truncated bool, _ error) {
	many, ok := requestmany.From(c.host)
	if !ok {
		return "", false, core.ErrUnavailable.Withf("reading a streamed reply needs the plugin requestmany beside the console")
	}
	values := many.Bytes(ctx, in.Pattern, payloadOf(in.Payload), opts...)
	if in.Stream != requestmany.FormatBytes {
		values = func(yield func([]byte, error) bool) {
			for value, err := range many.Stream(ctx, in.Pattern, payloadOf(in.Payload), opts...) {
				if !yield(value, err) {
					return
				}
			}
		}
	}
	var shown []string
	for value, err := range values {
		if err != nil || len(shown) == streamValues {
			return strings.Join(shown, "\n"), err == nil, err
		}
		shown = append(shown, readable(value))
	}
	return strings.Join(shown, "\n"), false, nil
}

// readable shows a body as indented JSON, as text, or else as a hex dump.
func readable(body []byte) string {
	if len(body) > maxShown {
		return fmt.Sprintf("%s\n… and %d more bytes", strings.ToValidUTF8(string(body[:maxShown]), "\uFFFD"), len(body)-maxShown)
	}
	var indented bytes.Buffer
	switch {
	case json.Indent(&indented, body, "", "  ") == nil && indented.Len() <= 4*maxShown:
		return indented.String()
	case utf8.Valid(body):
		return string(body)
	}
	return hex.Dump(body)
}
