package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

// Off is the Config.Address or Config.OpenAPI of a gateway that has none.
const Off = "off"

// Config is the plugin's settings. The zero value listens on loopback and exposes nothing.
type Config struct {
	Address   string            `json:"address" default:"127.0.0.1:8080" doc:"Where to listen, or off to serve only through Handler."`
	Routes    []Route           `json:"routes" doc:"What is exposed. Nothing else is reachable."`
	MaxBody   core.Size         `json:"max_body" default:"1MiB" doc:"Largest request body."`
	Timeout   time.Duration     `json:"timeout" default:"the host's" doc:"Deadline of each act."`
	IOTimeout time.Duration     `json:"io_timeout" default:"30s" doc:"Time that a client has to send its request, and to take a reply or an event."`
	Metadata  map[string]string `json:"metadata" doc:"HTTP headers to pass on, each with its metadata key. Clients can put anything in them."`
	CORS      CORS              `json:"cors" doc:"Access for pages of other origins."`
	OpenAPI   string            `json:"openapi" default:"/openapi.json" doc:"Path of the OpenAPI document, or off."`
	CertFile  core.Path         `json:"cert_file" doc:"PEM certificate chain, to serve HTTPS."`
	KeyFile   core.Path         `json:"key_file" doc:"PEM private key of that certificate."`
}

// Route exposes one pattern.
type Route struct {
	Method  string `json:"method" default:"POST" doc:"GET, POST, PUT, PATCH or DELETE."`
	Path    string `json:"path" doc:"Such as /orders/{id}. Each {name} becomes a field of the message."`
	Pattern string `json:"pattern" doc:"The act's pattern. A part of its topic, other than the first, may be a {name} of the path."`
	// By default a request can reach the listed pattern's special cases if it has a cmd, and none if not.
	Exact   bool              `json:"exact" doc:"The query and the body cannot lead to a more specific action."`
	Steer   []string          `json:"steer" doc:"The only fields of the query and the body that can lead to a more specific action; * for all."`
	Types   map[string]string `json:"types" doc:"Types of path and query values that the action does not declare: string, integer, number or boolean, with [] in front for a list."`
	Stream  bool              `json:"stream" doc:"The action streams its reply. Needed only if discovery cannot tell."`
	Status  int               `json:"status" default:"200, or 204 for no result" doc:"Status of a success."`
	Timeout time.Duration     `json:"timeout" doc:"Replaces the gateway's timeout. For a stream, it limits the whole stream."`
	Summary string            `json:"summary" doc:"One line for the OpenAPI document."`
}

// CORS lets pages of other origins call the gateway. The zero value lets none.
type CORS struct {
	Origins []string      `json:"origins" doc:"Such as https://app.example.com, https://*.example.com or *."`
	MaxAge  time.Duration `json:"max_age" default:"10m" doc:"How long a browser may keep the answer to a preflight."`
}

func (c Config) withDefaults() (Config, error) {
	c.Address, c.OpenAPI = cmp.Or(c.Address, "127.0.0.1:8080"), cmp.Or(c.OpenAPI, "/openapi.json")
	c.MaxBody, c.IOTimeout, c.CORS.MaxAge = cmp.Or(c.MaxBody, 1<<20), cmp.Or(c.IOTimeout, 30*time.Second), cmp.Or(c.CORS.MaxAge, 10*time.Minute)
	var problems []error
	note := func(wrong bool, format string, args ...any) {
		if wrong {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	_, _, err := net.SplitHostPort(c.Address)
	note(err != nil && c.Address != Off, "the address %q is not of the form 127.0.0.1:8080, or off", c.Address)
	note(c.OpenAPI != Off && c.OpenAPI[0] != '/', "openapi must be a path that starts with /, or off")
	note(c.MaxBody < 0 || min(c.Timeout, c.IOTimeout, c.CORS.MaxAge) < 0, "sizes and times cannot be negative")
	note((c.CertFile == "") != (c.KeyFile == ""), "cert_file and key_file go together")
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

var methods = []string{"GET", "POST", "PUT", "PATCH", "DELETE"}

func (r *Route) check() error {
	switch {
	case !slices.Contains(methods, r.Method):
		return fmt.Errorf("the method must be one of %s", strings.Join(methods, ", "))
	case !strings.HasPrefix(r.Path, "/"):
		return errors.New("the path must start with /")
	case r.Status != 0 && r.Status/100 != 2:
		return errors.New("the status must be between 200 and 299")
	case r.Timeout < 0:
		return errors.New("the timeout cannot be negative")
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
