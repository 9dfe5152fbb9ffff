package sysclient

import "time"

// Page places a list within all that the server had at that moment.
type Page struct {
	ServerID string    `json:"server_id"`
	Now      time.Time `json:"now"`
	Total    int       `json:"total"`
	Offset   int       `json:"offset"`
	Limit    int       `json:"limit"`
}

// Connz is a page of a server's connections.
type Connz struct {
	Page
	NumConnections int          `json:"num_connections"`
	Connections    []Connection `json:"connections"`
}

// Link is what every kind of connection reports.
type Link struct {
	Traffic
	IP            string   `json:"ip"`
	Port          int      `json:"port"`
	RTT           string   `json:"rtt,omitempty"`
	Account       string   `json:"account,omitempty"`
	Subscriptions int      `json:"subscriptions"`
	Subjects      []string `json:"subscriptions_list,omitempty"`
}

// Activity says when a connection was in use.
type Activity struct {
	Start        time.Time `json:"start"`
	LastActivity time.Time `json:"last_activity"`
	Uptime       string    `json:"uptime"`
	Idle         string    `json:"idle"`
}

// Connection is a client or a leaf node, open or closed.
type Connection struct {
	Link
	Activity
	CID            uint64         `json:"cid"`
	Kind           string         `json:"kind,omitempty"`
	Type           string         `json:"type,omitempty"`
	Name           string         `json:"name,omitempty"`
	Lang           string         `json:"lang,omitempty"`
	Version        string         `json:"version,omitempty"`
	Stop           time.Time      `json:"stop,omitzero"`
	Reason         string         `json:"reason,omitempty"`
	PendingBytes   int            `json:"pending_bytes"`
	Stalls         int64          `json:"stalls,omitempty"`
	Details        []Subscription `json:"subscriptions_list_detail,omitempty"`
	User           string         `json:"authorized_user,omitempty"`
	JWT            string         `json:"jwt,omitempty"`
	IssuerKey      string         `json:"issuer_key,omitempty"`
	NameTag        string         `json:"name_tag,omitempty"`
	Tags           []string       `json:"tags,omitempty"`
	MQTTClient     string         `json:"mqtt_client,omitempty"`
	Proxy          *Proxy         `json:"proxy,omitempty"`
	TLSVersion     string         `json:"tls_version,omitempty"`
	TLSCipherSuite string         `json:"tls_cipher_suite,omitempty"`
	TLSFirst       bool           `json:"tls_first,omitempty"`
	TLSPeerCerts   []Certificate  `json:"tls_peer_certs,omitempty"`
}

// Certificate is one that a peer presented.
type Certificate struct {
	Subject    string `json:"subject,omitempty"`
	SPKISHA256 string `json:"spki_sha256,omitempty"`
	CertSHA256 string `json:"cert_sha256,omitempty"`
}

// Subsz is a page of a server's subscriptions.
type Subsz struct {
	Page
	Sublist
	Subscriptions []Subscription `json:"subscriptions_list,omitempty"`
}

// Sublist describes an index of subscriptions.
type Sublist struct {
	NumSubscriptions int     `json:"num_subscriptions"`
	NumCache         int     `json:"num_cache"`
	NumInserts       int64   `json:"num_inserts"`
	NumRemoves       int64   `json:"num_removes"`
	NumMatches       int64   `json:"num_matches"`
	CacheHitRate     float64 `json:"cache_hit_rate"`
	MaxFanout        int     `json:"max_fanout"`
	AvgFanout        float64 `json:"avg_fanout"`
}

// Subscription is one client's interest in a subject.
type Subscription struct {
	Subject    string `json:"subject"`
	Queue      string `json:"qgroup,omitempty"`
	Account    string `json:"account,omitempty"`
	AccountTag string `json:"account_tag,omitempty"`
	CID        uint64 `json:"cid"`
	SID        string `json:"sid"`
	Msgs       int64  `json:"msgs"`
	Max        int64  `json:"max,omitempty"`
}

// Routez lists a server's routes.
type Routez struct {
	ServerID   string        `json:"server_id"`
	ServerName string        `json:"server_name"`
	Now        time.Time     `json:"now"`
	Import     *SubjectRules `json:"import,omitempty"`
	Export     *SubjectRules `json:"export,omitempty"`
	NumRoutes  int           `json:"num_routes"`
	Routes     []Route       `json:"routes"`
}

// Route is a connection to another server of the cluster.
type Route struct {
	Link
	Activity
	ID           uint64         `json:"rid"`
	RemoteID     string         `json:"remote_id"`
	RemoteName   string         `json:"remote_name"`
	DidSolicit   bool           `json:"did_solicit"`
	IsConfigured bool           `json:"is_configured"`
	Import       *SubjectRules  `json:"import,omitempty"`
	Export       *SubjectRules  `json:"export,omitempty"`
	PendingSize  int            `json:"pending_size"`
	Compression  string         `json:"compression,omitempty"`
	Details      []Subscription `json:"subscriptions_list_detail,omitempty"`
}

// Gatewayz lists a server's gateways, by the other cluster's name.
type Gatewayz struct {
	ServerID string               `json:"server_id"`
	Now      time.Time            `json:"now"`
	Name     string               `json:"name,omitempty"`
	Host     string               `json:"host,omitempty"`
	Port     int                  `json:"port,omitempty"`
	Outbound map[string]Gateway   `json:"outbound_gateways"`
	Inbound  map[string][]Gateway `json:"inbound_gateways"`
}

// Gateway is a connection to another cluster.
type Gateway struct {
	Configured bool             `json:"configured"`
	Connection *Connection      `json:"connection,omitempty"`
	Accounts   []GatewayAccount `json:"accounts,omitempty"`
}

// GatewayAccount is what an account wants from a gateway.
type GatewayAccount struct {
	Name                  string         `json:"name"`
	InterestMode          string         `json:"interest_mode"`
	NoInterestCount       int            `json:"no_interest_count,omitempty"`
	InterestOnlyThreshold int            `json:"interest_only_threshold,omitempty"`
	NumSubs               int            `json:"num_subs,omitempty"`
	NumQueueSubs          int            `json:"num_queue_subs,omitempty"`
	Subjects              []string       `json:"subscriptions_list,omitempty"`
	Details               []Subscription `json:"subscriptions_list_detail,omitempty"`
}

// Leafz lists a server's leaf links.
type Leafz struct {
	ServerID string    `json:"server_id"`
	Now      time.Time `json:"now"`
	Count    int       `json:"leafnodes"`
	Leafs    []Leaf    `json:"leafs"`
}

// Leaf is one end of a leaf link. Name is the server at the other end.
type Leaf struct {
	Link
	ID          uint64 `json:"id"`
	Name        string `json:"name"`
	IsSpoke     bool   `json:"is_spoke"`
	IsIsolated  bool   `json:"is_isolated,omitempty"`
	Compression string `json:"compression,omitempty"`
	WebSocket   bool   `json:"websocket,omitempty"`
	Proxy       *Proxy `json:"proxy,omitempty"`
}

// ClientInfo describes a connection in an event.
type ClientInfo struct {
	ID         uint64        `json:"id,omitempty"`
	Kind       string        `json:"kind,omitempty"`
	ClientType string        `json:"client_type,omitempty"`
	Name       string        `json:"name,omitempty"`
	Lang       string        `json:"lang,omitempty"`
	Version    string        `json:"ver,omitempty"`
	Host       string        `json:"host,omitempty"`
	Account    string        `json:"acc,omitempty"`
	User       string        `json:"user,omitempty"`
	NameTag    string        `json:"name_tag,omitempty"`
	IssuerKey  string        `json:"issuer_key,omitempty"`
	Tags       []string      `json:"tags,omitempty"`
	MQTTClient string        `json:"client_id,omitempty"`
	Start      time.Time     `json:"start,omitzero"`
	Stop       time.Time     `json:"stop,omitzero"`
	RTT        time.Duration `json:"rtt,omitempty"`
}
