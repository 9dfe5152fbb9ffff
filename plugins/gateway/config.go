package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/patchbay-go/patchbay/core"
)

// Off is the Config.Address or Config.OpenAPI of a gateway that has none.
const Off = "off"

// Config is the plugin's settings. The zero value listens on loopback and exposes nothing.
type Config struct {
	Address         string            `json:"address" default:"127.0.0.1:8080" doc:"Where to listen, or off to serve only through Handler."`
	Hosts           []string          `json:"hosts" default:"loopback names on a loopback address, else any" doc:"The names that are served beside loopback ones, such as api.example.com, *.example.com or *."`
	Routes          []Route           `json:"routes" doc:"What is exposed. Nothing else is reachable."`
	MaxBody         core.Size         `json:"max_body" default:"1MiB" doc:"Largest request body."`
	MaxUpload       core.Size         `json:"max_upload" default:"1GiB" doc:"Largest request body for an action that takes a file."`
	MaxBuffered     core.Size         `json:"max_buffered" default:"128MiB, or 4 times max_body" doc:"Memory for all unfinished bodies and unread replies together. Past it, requests get 429."`
	MaxViewers      int               `json:"max_viewers" default:"20000" doc:"Viewers of all feeds together. Past it, a viewer gets 429."`
	Timeout         time.Duration     `json:"timeout" default:"the host's" doc:"Deadline of each act."`
	IOTimeout       time.Duration     `json:"io_timeout" default:"30s" doc:"Time that a client has to send its request, and to take a reply or an event."`
	StopDelay       time.Duration     `json:"stop_delay" doc:"How long a stopping gateway goes on serving, while load balancers notice that the host is not ready."`
	Metadata        map[string]string `json:"metadata" doc:"HTTP headers to pass on, each with its metadata key. Clients can put anything in them."`
	ResponseHeaders []string          `json:"response_headers" doc:"Reply headers to pass on to clients, beside Location and other common ones."`
	CORS            CORS              `json:"cors" doc:"Access for pages of other origins."`
	OpenAPI         string            `json:"openapi" default:"/openapi.json" doc:"Path of the OpenAPI document, or off."`
	CertFile        core.Path         `json:"cert_file" doc:"PEM certificate chain, to serve HTTPS."`
	KeyFile         core.Path         `json:"key_file" doc:"PEM private key of that certificate."`
}

// Route exposes one pattern, or is a feed of Events or of a Durable subject.
type Route struct {
	Method  string            `json:"method" default:"POST, or GET for a feed" doc:"GET, POST, PUT, PATCH or DELETE."`
	Path    string            `json:"path" doc:"Such as /orders/{id}. Each {name} becomes a field of the message."`
	Pattern string            `json:"pattern" doc:"The act's pattern. A part of its topic, other than the first, may be a {name} of the path or of claims."`
	Claims  map[string]string `json:"claims" doc:"Fields of the message, each with the claim of the verified token that fills it. A client cannot give them another value."`
	// By default, if the pattern has a cmd, the fields of its action's input type can lead to its special cases.
	Exact       bool              `json:"exact" doc:"The query and the body cannot lead to a more specific action."`
	Steer       []string          `json:"steer" doc:"The only fields of the query and the body that can lead to a more specific action; * for all."`
	Types       map[string]string `json:"types" doc:"Types of path and query values that the action does not declare: string, integer, number or boolean, with [] in front for a list."`
	Stream      bool              `json:"stream" doc:"The action streams its reply. Needed only if discovery cannot tell."`
	ContentType string            `json:"content_type" default:"application/octet-stream" doc:"Type of a stream of bytes whose handler sets none. With stream, it says that the stream is one of bytes."`
	Upload      bool              `json:"upload" doc:"The action takes a file. Needed only if discovery cannot tell."`
	MaxUpload   core.Size         `json:"max_upload" doc:"Replaces the gateway's max_upload."`
	QueryToken  bool              `json:"query_token" doc:"The token may come as access_token in the query, for EventSource and links. A feed always allows that."`
	Status      int               `json:"status" default:"200, or 204 for no result" doc:"Status of a success."`
	Timeout     time.Duration     `json:"timeout" doc:"Replaces the gateway's timeout. For a stream, an upload or a feed, it limits the whole."`
	Summary     string            `json:"summary" doc:"One line for the OpenAPI document."`

	Events  string   `json:"events" doc:"Makes the route a feed of the events with this pattern. Path values and claims filter them."`
	Durable string   `json:"durable" doc:"Makes the route a feed of this stored subject, which viewers can resume. Path values and claims filter it."`
	Scopes  []string `json:"scopes" doc:"Scopes that a feed's viewer needs."`
	Public  bool     `json:"public" doc:"A feed's viewer needs no token."`
}

// CORS lets pages of other origins call the gateway. The zero value lets none.
type CORS struct {
	Origins []string      `json:"origins" doc:"Such as https://app.example.com, https://*.example.com or *."`
	MaxAge  time.Duration `json:"max_age" default:"10m" doc:"How long a browser may keep the answer to a preflight."`
}

func (c Config) withDefaults() (Config, error) {
	c.Address, c.OpenAPI = cmp.Or(c.Address, "127.0.0.1:8080"), cmp.Or(c.OpenAPI, "/openapi.json")
	c.MaxBody, c.IOTimeout, c.CORS.MaxAge = cmp.Or(c.MaxBody, 1<<20), cmp.Or(c.IOTimeout, 30*time.Second), cmp.Or(c.CORS.MaxAge, 10*time.Minute)
	c.MaxUpload, c.MaxBuffered, c.MaxViewers = cmp.Or(c.MaxUpload, 1<<30), cmp.Or(c.MaxBuffered, max(128<<20, 4*c.MaxBody)), cmp.Or(c.MaxViewers, 20_000)
	c.Hosts, c.ResponseHeaders = slices.Clone(c.Hosts), slices.Clone(c.ResponseHeaders)
	var problems []error
	note := func(wrong bool, format string, args ...any) {
		if wrong {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	_, _, err := net.SplitHostPort(c.Address)
	note(err != nil && c.Address != Off, "the address %q is not of the form 127.0.0.1:8080, or off", c.Address)
	note(c.OpenAPI != Off && c.OpenAPI[0] != '/', "openapi must be a path that starts with /, or off")
	note(min(c.MaxBody, c.MaxUpload) < 0 || c.MaxViewers < 0 || min(c.Timeout, c.IOTimeout, c.StopDelay, c.CORS.MaxAge) < 0, "sizes and times cannot be negative")
	note((c.CertFile == "") != (c.KeyFile == ""), "cert_file and key_file go together")
	note(c.MaxBuffered < max(2*c.MaxBody, 1<<20), "max_buffered must be at least 1MiB, and twice max_body")
	for i, name := range c.Hosts {
		c.Hosts[i] = strings.TrimSuffix(strings.ToLower(hostName(name)), ".")
		note(name != "*" && (!listedHost.MatchString(c.Hosts[i]) || hostName(name) != strings.Trim(name, "[]")),
			"hosts: %q is not of the form api.example.com or *.example.com, with no port", name)
	}
	for i, name := range c.ResponseHeaders {
		c.ResponseHeaders[i] = http.CanonicalHeaderKey(name)
		note(!httpguts.ValidHeaderFieldName(name) || slices.Contains(ownHeaders, c.ResponseHeaders[i]), "response_headers: %q is not a header that a handler can set", name)
	}
	for header, key := range c.Metadata {
		note(header == "" || key == "", "metadata: a header's name or its key is empty")
		// Under another key, plugins would store and log the token.
		note(strings.EqualFold(header, "Authorization") || key == core.MetaAuthorization, "metadata: the bearer token is passed on anyway, and only under its own key")
	}
	for _, origin := range c.CORS.Origins {
		u, err := url.Parse(origin)
		note(origin != "*" && (err != nil || u.Host == "" || origin != u.Scheme+"://"+u.Host), "cors: the origin %q is not of the form https://app.example.com", origin)
	}
	return c, errors.Join(problems...)
}

var listedHost = regexp.MustCompile(`^(\*\.)?[a-z0-9_.:-]+$`)

var methods = []string{"GET", "POST", "PUT", "PATCH", "DELETE"}

func (r *Route) check() error {
	switch {
	case !slices.Contains(methods, r.Method):
		return fmt.Errorf("the method must be one of %s", strings.Join(methods, ", "))
	case !strings.HasPrefix(r.Path, "/"):
		return errors.New("the path must start with /")
	case r.Status != 0 && r.Status/100 != 2:
		return errors.New("the status must be between 200 and 299")
	case r.Timeout < 0 || r.MaxUpload < 0:
		return errors.New("the timeout and max_upload cannot be negative")
	case r.isFeed():
		return r.checkFeed()
	case r.Public || len(r.Scopes) > 0:
		return errors.New("public and scopes are for feeds: an action's own host decides who may call it")
	case r.Upload && (r.Stream || !r.hasBody()):
		return errors.New("an upload needs POST, PUT or PATCH, and cannot stream its reply")
	case r.Exact && len(r.Steer) > 0:
		return errors.New("set either exact or steer")
	}
	for name, kind := range r.Types {
		if !slices.Contains([]string{"string", "integer", "number", "boolean"}, strings.TrimPrefix(kind, "[]")) {
			return fmt.Errorf("types: %s: %q is not string, integer, number or boolean, with or without [] in front", name, kind)
		}
	}
	return nil
}

func (r *Route) checkFeed() error {
	switch {
	case r.Pattern != "" || r.Events != "" && r.Durable != "":
		return errors.New("set only one of pattern, events and durable")
	case r.Method != http.MethodGet:
		return errors.New("a feed's method is GET")
	case r.Public && len(r.Scopes)+len(r.Claims) > 0:
		return errors.New("a public feed cannot have scopes or claims")
	case r.Exact || r.Stream || r.Upload || r.Status != 0 || r.MaxUpload != 0 || r.ContentType != "" || len(r.Steer)+len(r.Types) > 0:
		return errors.New("a feed takes only path, claims, scopes, public, timeout and summary")
	}
	return nil
}

func (r *Route) isFeed() bool { return r.Events != "" || r.Durable != "" }

func (r *Route) hasBody() bool { return r.Method != http.MethodGet && r.Method != http.MethodDelete }
