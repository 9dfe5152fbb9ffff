package sysclient

import (
	"encoding/json"
	"time"
)

// Accountz lists a server's accounts, or describes one.
type Accountz struct {
	ServerID      string    `json:"server_id"`
	Now           time.Time `json:"now"`
	SystemAccount string    `json:"system_account,omitempty"`
	Accounts      []string  `json:"accounts,omitempty"`
	Detail        *Account  `json:"account_detail,omitempty"`
}

// Account is an account as one server holds it.
type Account struct {
	Name                string               `json:"account_name"`
	NameTag             string               `json:"name_tag,omitempty"`
	Tags                []string             `json:"tags,omitempty"`
	UpdateTime          time.Time            `json:"update_time,omitzero"`
	IsSystem            bool                 `json:"is_system,omitempty"`
	Expired             bool                 `json:"expired"`
	Complete            bool                 `json:"complete"`
	JetStreamEnabled    bool                 `json:"jetstream_enabled"`
	ClientConnections   int                  `json:"client_connections"`
	LeafnodeConnections int                  `json:"leafnode_connections"`
	Subscriptions       int                  `json:"subscriptions"`
	Sublist             *Sublist             `json:"sublist_stats,omitempty"`
	Mappings            map[string][]Mapping `json:"mappings,omitempty"`
	Exports             []Export             `json:"exports,omitempty"`
	Imports             []Import             `json:"imports,omitempty"`
	Responses           map[string]Import    `json:"responses,omitempty"`
	JWT                 string               `json:"jwt,omitempty"`
	IssuerKey           string               `json:"issuer_key,omitempty"`
	Claims              json.RawMessage      `json:"decoded_jwt,omitempty"`
	Findings            []Finding            `json:"validation_result_jwt,omitempty"`
	RevokedUsers        map[string]time.Time `json:"revoked_user,omitempty"`
}

// Mapping is one destination of a mapped subject.
type Mapping struct {
	Subject string `json:"subject"`
	Weight  int    `json:"weight"`
	Cluster string `json:"cluster,omitempty"`
}

// Export is a stream or a service that an account offers.
type Export struct {
	Name                 string               `json:"name,omitempty"`
	Description          string               `json:"description,omitempty"`
	InfoURL              string               `json:"info_url,omitempty"`
	Subject              string               `json:"subject,omitempty"`
	Type                 string               `json:"type,omitempty"`
	TokenRequired        bool                 `json:"token_req,omitempty"`
	AccountTokenPosition int                  `json:"account_token_position,omitempty"`
	Advertise            bool                 `json:"advertise,omitempty"`
	AllowTrace           bool                 `json:"allow_trace,omitempty"`
	ResponseType         string               `json:"response_type,omitempty"`
	ResponseThreshold    time.Duration        `json:"response_threshold,omitempty"`
	ServiceLatency       json.RawMessage      `json:"service_latency,omitempty"`
	ApprovedAccounts     []string             `json:"approved_accounts,omitempty"`
	Revocations          map[string]int64     `json:"revocations,omitempty"`
	RevokedActivations   map[string]time.Time `json:"revoked_activations,omitempty"`
}

// Import is a stream or a service that an account takes from another.
type Import struct {
	Name           string              `json:"name,omitempty"`
	Subject        string              `json:"subject,omitempty"`
	Type           string              `json:"type,omitempty"`
	Account        string              `json:"account,omitempty"`
	Token          string              `json:"token,omitempty"`
	To             string              `json:"to,omitempty"`
	LocalSubject   string              `json:"local_subject,omitempty"`
	AllowTrace     bool                `json:"allow_trace,omitempty"`
	Invalid        bool                `json:"invalid"`
	Share          bool                `json:"share"`
	Tracking       bool                `json:"tracking"`
	TrackingHeader map[string][]string `json:"tracking_header,omitempty"`
	Latency        json.RawMessage     `json:"latency,omitempty"`
	Measurement    json.RawMessage     `json:"m1,omitempty"`
}

// Finding is a fault in an account's JWT.
type Finding struct {
	Description string `json:"description"`
	Blocking    bool   `json:"blocking"`
	TimeCheck   bool   `json:"time_check"`
}

// AccountStatz lists the usage of accounts on one server.
type AccountStatz struct {
	ServerID string         `json:"server_id"`
	Now      time.Time      `json:"now"`
	Accounts []AccountUsage `json:"account_statz"`
}

// AccountUsage is an account's connections and traffic on one server.
type AccountUsage struct {
	Account          string `json:"acc"`
	Name             string `json:"name"`
	Conns            int    `json:"conns"`
	Leafnodes        int    `json:"leafnodes"`
	TotalConns       int    `json:"total_conns"`
	NumSubscriptions int    `json:"num_subscriptions"`
	Sent             Flow   `json:"sent"`
	Received         Flow   `json:"received"`
	SlowConsumers    int64  `json:"slow_consumers"`
}

// User is who a connection is logged in as. Expires is the time left, or zero.
type User struct {
	User        string        `json:"user"`
	UserName    string        `json:"user_name,omitempty"`
	Account     string        `json:"account"`
	AccountName string        `json:"account_name,omitempty"`
	Permissions *Permissions  `json:"permissions,omitempty"`
	Expires     time.Duration `json:"expires,omitempty"`
}

// Permissions is what a user may do.
type Permissions struct {
	Publish   *SubjectRules  `json:"publish,omitempty"`
	Subscribe *SubjectRules  `json:"subscribe,omitempty"`
	Responses *ResponseRules `json:"responses,omitempty"`
}

// SubjectRules allows and denies subjects.
type SubjectRules struct {
	Allow []string `json:"allow,omitempty"`
	Deny  []string `json:"deny,omitempty"`
}

// ResponseRules limits the replies to a request.
type ResponseRules struct {
	Max int           `json:"max"`
	TTL time.Duration `json:"ttl"`
}
