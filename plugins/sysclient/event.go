package sysclient

import (
	"time"

	"github.com/patchbay-go/patchbay/core"
)

// Kind is what an Event reports. Patterns match it under the key "event".
type Kind string

// The changes that the watcher reports.
const (
	// ServerJoined is a server of a new name, after the first poll.
	ServerJoined Kind = "server_joined"
	// ServerUnhealthy is a server whose health check has begun to fail.
	ServerUnhealthy Kind = "server_unhealthy"
	// ServerRecovered is a server that was unhealthy or gone, and is healthy now.
	ServerRecovered Kind = "server_recovered"
	// ServerLameDuck is a server that has begun to shed its clients.
	ServerLameDuck Kind = "server_lame_duck"
	// ServerGone is a server that has shut down or does not answer.
	ServerGone Kind = "server_gone"

	// StreamNotCurrent and the next three concern one server's replica.
	StreamNotCurrent   Kind = "stream_not_current"
	StreamCurrent      Kind = "stream_current"
	ConsumerNotCurrent Kind = "consumer_not_current"
	ConsumerCurrent    Kind = "consumer_current"

	// LeafConnected and LeafLost are reported for each end of a link that the watcher can see.
	LeafConnected Kind = "leaf_connected"
	LeafLost      Kind = "leaf_lost"

	ClientConnected Kind = "client_connected"
	ClientLost      Kind = "client_lost"
	AuthFailed      Kind = "auth_failed"

	// MonitorLost means that the watcher reaches no server, so its silence proves nothing.
	MonitorLost     Kind = "monitor_lost"
	MonitorRestored Kind = "monitor_restored"
)

// Event is a change in the NATS system. It is flat so that patterns can match
// its fields, as in "topic:sys,event:stream_not_current,stream:ORDERS".
type Event struct {
	Kind Kind      `json:"event"`
	Time time.Time `json:"time"` // when the watcher learned of it

	Server   string `json:"server,omitempty"`
	ServerID string `json:"server_id,omitempty"`
	Cluster  string `json:"cluster,omitempty"`

	Account  string `json:"account,omitempty"`
	Stream   string `json:"stream,omitempty"`
	Consumer string `json:"consumer,omitempty"`
	// Leaf is the server at the other end of a leaf link. With Spoke, that is the hub.
	Leaf   string      `json:"leaf,omitempty"`
	Spoke  bool        `json:"spoke,omitempty"`
	Client *ClientInfo `json:"client,omitempty"`

	Reason string `json:"reason,omitempty"`
}

// Events is every Event: Events.On listens for all of them.
var Events = core.DefineEvent[Event]("topic:" + Topic)
