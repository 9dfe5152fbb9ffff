package sysclient

import (
	"fmt"
	"strings"

	"github.com/patchbay-go/patchbay/core"
)

// The ways in which a query fails, for errors.Is. They survive a call to one of the actions.
var (
	// ErrNoSystemAccess means that the connection may not ask servers about themselves.
	ErrNoSystemAccess = core.NewError(403, "NoSystemAccess", "no access to the system account")
	// ErrNoServer means that the filter fits none of the servers.
	ErrNoServer = core.NewError(404, "NoServer", "no such server")
	// ErrServer is matched by a *ServerError.
	ErrServer = core.NewError(502, "ServerError", "a server refused the query")
	// ErrIncomplete is matched by an *IncompleteError.
	ErrIncomplete = core.NewError(504, "Incomplete", "not every server answered")
)

// ServerError is one server's refusal of a query, or its unreadable answer.
type ServerError struct {
	Server      ServerInfo `json:"-"`
	Code        int        `json:"code"`
	Description string     `json:"description"`
}

// Error names the server and repeats its words.
func (e *ServerError) Error() string {
	return fmt.Sprintf("server %s: %s (%d)", e.Server.Name, e.Description, e.Code)
}

// Unwrap returns ErrServer.
func (e *ServerError) Unwrap() error { return ErrServer }

// IncompleteError says which servers did not answer. The others' replies are returned with it.
type IncompleteError struct {
	// Missing names servers that this client has heard from before, or that another has a route to.
	Missing []string
	// Unnamed is how many more the servers count, but do not name.
	Unnamed int
}

// Error lists the missing servers.
func (e *IncompleteError) Error() string {
	who := e.Missing
	if e.Unnamed > 0 {
		who = append(who[:len(who):len(who)], fmt.Sprintf("%d of unknown name", e.Unnamed))
	}
	return ErrIncomplete.Message + "; missing: " + strings.Join(who, ", ")
}

// Unwrap returns ErrIncomplete.
func (e *IncompleteError) Unwrap() error { return ErrIncomplete }

func errNoSystemAccess() error {
	return ErrNoSystemAccess.Withf("connect as one of its users, who may publish to $SYS.REQ.>")
}
