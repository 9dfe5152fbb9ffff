package sysclient

import (
	"encoding/json"
	"time"
)

// Statsz is a server's heartbeat.
type Statsz struct {
	Load
	Start               time.Time         `json:"start"`
	ActiveAccounts      int               `json:"active_accounts"`
	ActiveServers       int               `json:"active_servers"`
	Sent                Flow              `json:"sent"`
	Received            Flow              `json:"received"`
	SentToClients       Flow              `json:"sent_to_clients"`
	ReceivedFromClients Flow              `json:"received_from_clients"`
	Routes              []RouteFlow       `json:"routes,omitempty"`
	Gateways            []GatewayFlow     `json:"gateways,omitempty"`
	JetStream           *JetStreamSummary `json:"jetstream,omitempty"`
}

// Traffic counts what came in and went out.
type Traffic struct {
	InMsgs   int64 `json:"in_msgs"`
	InBytes  int64 `json:"in_bytes"`
	OutMsgs  int64 `json:"out_msgs"`
	OutBytes int64 `json:"out_bytes"`
}

// Volume is an amount of messages.
type Volume struct {
	Msgs  int64 `json:"msgs"`
	Bytes int64 `json:"bytes"`
}

// Flow is the volume in one direction, and the part of it between servers.
type Flow struct {
	Volume
	Routes   *Volume `json:"routes,omitempty"`
	Gateways *Volume `json:"gateways,omitempty"`
	Leafs    *Volume `json:"leafs,omitempty"`
}

// RouteFlow is the traffic of one route.
type RouteFlow struct {
	ID       uint64 `json:"rid"`
	Name     string `json:"name,omitempty"`
	Sent     Flow   `json:"sent"`
	Received Flow   `json:"received"`
	Pending  int    `json:"pending"`
}

// GatewayFlow is the traffic with one other cluster.
type GatewayFlow struct {
	ID                 uint64 `json:"gwid"`
	Name               string `json:"name"`
	Sent               Flow   `json:"sent"`
	Received           Flow   `json:"received"`
	InboundConnections int    `json:"inbound_connections"`
}

// Expvarz is the Go runtime's view of a server. Cmdline can hold secrets.
type Expvarz struct {
	Cmdline  []string        `json:"cmdline"`
	Memstats json.RawMessage `json:"memstats"`
}

// Profilez is a Go profile of a server.
type Profilez struct {
	Profile []byte `json:"profile"`
	Error   string `json:"error,omitempty"`
}

// Queue is one of a server's internal queues.
type Queue struct {
	Pending    int `json:"pending"`
	InProgress int `json:"in_progress,omitempty"`
}

// Health is a server's verdict on itself.
type Health struct {
	Status     string    `json:"status"`
	StatusCode int       `json:"status_code"`
	Error      string    `json:"error,omitempty"`
	Errors     []Problem `json:"errors,omitempty"`
}

// Problem is one failed health check. Type is CONNECTION, BAD_REQUEST, JETSTREAM, ACCOUNT, STREAM
// or CONSUMER.
type Problem struct {
	Type     string `json:"type"`
	Account  string `json:"account,omitempty"`
	Stream   string `json:"stream,omitempty"`
	Consumer string `json:"consumer,omitempty"`
	Error    string `json:"error,omitempty"`
}
