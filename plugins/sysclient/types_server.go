package sysclient

import (
	"encoding/json"
	"time"
)

// ServerInfo identifies the server that an answer or an event comes from.
type ServerInfo struct {
	Name         string            `json:"name"`
	Host         string            `json:"host"`
	ID           string            `json:"id"`
	Cluster      string            `json:"cluster,omitempty"`
	Domain       string            `json:"domain,omitempty"`
	Version      string            `json:"ver"`
	Tags         []string          `json:"tags,omitempty"`
	Metadata     map[string]string `json:"metadata,omitempty"`
	FeatureFlags map[string]bool   `json:"feature_flags,omitempty"`
	JetStream    bool              `json:"jetstream"`
	Flags        uint64            `json:"flags"`
	Seq          uint64            `json:"seq"`
	Time         time.Time         `json:"time"`
}

// Identity is the answer to IDZ.
type Identity struct {
	Name string `json:"name"`
	Host string `json:"host"`
	ID   string `json:"id"`
}

// Varz is a server's settings and totals.
type Varz struct {
	ID             string            `json:"server_id"`
	Name           string            `json:"server_name"`
	Version        string            `json:"version"`
	Proto          int               `json:"proto"`
	GitCommit      string            `json:"git_commit,omitempty"`
	GoVersion      string            `json:"go"`
	Host           string            `json:"host"`
	Port           int               `json:"port"`
	IP             string            `json:"ip,omitempty"`
	ConnectURLs    []string          `json:"connect_urls,omitempty"`
	WSConnectURLs  []string          `json:"ws_connect_urls,omitempty"`
	Tags           []string          `json:"tags,omitempty"`
	Metadata       map[string]string `json:"metadata,omitempty"`
	FeatureFlags   map[string]bool   `json:"feature_flags,omitempty"`
	Start          time.Time         `json:"start"`
	Now            time.Time         `json:"now"`
	Uptime         string            `json:"uptime"`
	ConfigLoadTime time.Time         `json:"config_load_time"`
	ConfigDigest   string            `json:"config_digest"`

	Security
	AuthRequired          bool              `json:"auth_required,omitempty"`
	SystemAccount         string            `json:"system_account,omitempty"`
	TrustedOperatorsJWT   []string          `json:"trusted_operators_jwt,omitempty"`
	TrustedOperatorsClaim []json.RawMessage `json:"trusted_operators_claim,omitempty"`
	PinnedAccountFails    int64             `json:"pinned_account_fails,omitempty"`
	OCSPPeerCache         *OCSPCache        `json:"ocsp_peer_cache,omitempty"`
	Proxies               *Proxies          `json:"proxies,omitempty"`

	MaxConnections   int           `json:"max_connections"`
	MaxSubscriptions int           `json:"max_subscriptions,omitempty"`
	MaxControlLine   int           `json:"max_control_line"`
	MaxPayload       int           `json:"max_payload"`
	MaxPending       int64         `json:"max_pending"`
	PingInterval     time.Duration `json:"ping_interval"`
	PingMax          int           `json:"ping_max"`
	WriteDeadline    time.Duration `json:"write_deadline"`
	WriteTimeout     string        `json:"write_timeout,omitempty"`

	HTTPHost     string            `json:"http_host"`
	HTTPPort     int               `json:"http_port"`
	HTTPSPort    int               `json:"https_port"`
	HTTPBasePath string            `json:"http_base_path"`
	HTTPRequests map[string]int64  `json:"http_req_stats"`
	Cluster      ClusterSettings   `json:"cluster"`
	Gateway      GatewaySettings   `json:"gateway"`
	Leaf         LeafSettings      `json:"leaf"`
	MQTT         MQTTSettings      `json:"mqtt"`
	WebSocket    WebSocketSettings `json:"websocket"`
	JetStream    JetStreamSummary  `json:"jetstream"`

	Load
	Traffic
	InClientMsgs    int64      `json:"in_client_msgs"`
	InClientBytes   int64      `json:"in_client_bytes"`
	OutClientMsgs   int64      `json:"out_client_msgs"`
	OutClientBytes  int64      `json:"out_client_bytes"`
	Routes          int        `json:"routes"`
	Remotes         int        `json:"remotes"`
	Leafnodes       int        `json:"leafnodes"`
	DiskIOWaitStats *DiskWaits `json:"disk_io_wait_stats,omitempty"`
}

// Load is what a server's process uses and serves.
type Load struct {
	Mem                  int64   `json:"mem"`
	CPU                  float64 `json:"cpu"`
	Cores                int     `json:"cores"`
	MaxProcs             int     `json:"gomaxprocs"`
	MemLimit             int64   `json:"gomemlimit,omitempty"`
	Connections          int     `json:"connections"`
	TotalConnections     int64   `json:"total_connections"`
	Subscriptions        int     `json:"subscriptions"`
	SlowConsumers        int64   `json:"slow_consumers"`
	SlowConsumerStats    *ByKind `json:"slow_consumer_stats,omitempty"`
	StaleConnections     int64   `json:"stale_connections"`
	StaleConnectionStats *ByKind `json:"stale_connection_stats,omitempty"`
	StalledClients       int64   `json:"stalled_clients"`
}

// ByKind counts connections of each kind.
type ByKind struct {
	Clients  int64 `json:"clients"`
	Routes   int64 `json:"routes"`
	Gateways int64 `json:"gateways"`
	Leafs    int64 `json:"leafs"`
}

// Security is a listener's TLS settings. Its timeouts are in seconds.
type Security struct {
	AuthTimeout       float64   `json:"auth_timeout,omitempty"`
	TLSTimeout        float64   `json:"tls_timeout,omitempty"`
	TLSRequired       bool      `json:"tls_required,omitempty"`
	TLSVerify         bool      `json:"tls_verify,omitempty"`
	TLSOCSPPeerVerify bool      `json:"tls_ocsp_peer_verify,omitempty"`
	TLSCertNotAfter   time.Time `json:"tls_cert_not_after,omitzero"`
}

// ClusterSettings describes the listener for routes.
type ClusterSettings struct {
	Security
	Name          string        `json:"name,omitempty"`
	Host          string        `json:"addr,omitempty"`
	Port          int           `json:"cluster_port,omitempty"`
	URLs          []string      `json:"urls,omitempty"`
	PoolSize      int           `json:"pool_size,omitempty"`
	WriteDeadline time.Duration `json:"write_deadline,omitempty"`
	WriteTimeout  string        `json:"write_timeout,omitempty"`
}

// GatewaySettings describes the listener for gateways.
type GatewaySettings struct {
	Security
	Name           string        `json:"name,omitempty"`
	Host           string        `json:"host,omitempty"`
	Port           int           `json:"port,omitempty"`
	Advertise      string        `json:"advertise,omitempty"`
	ConnectRetries int           `json:"connect_retries,omitempty"`
	RejectUnknown  bool          `json:"reject_unknown,omitempty"`
	Gateways       []Remote      `json:"gateways,omitempty"`
	WriteDeadline  time.Duration `json:"write_deadline,omitempty"`
	WriteTimeout   string        `json:"write_timeout,omitempty"`
}

// LeafSettings describes the listener for leaf nodes, and the hubs that the server dials.
type LeafSettings struct {
	Security
	Host          string        `json:"host,omitempty"`
	Port          int           `json:"port,omitempty"`
	Remotes       []Remote      `json:"remotes,omitempty"`
	WriteDeadline time.Duration `json:"write_deadline,omitempty"`
	WriteTimeout  string        `json:"write_timeout,omitempty"`
}

// Remote is a gateway or a hub that a server dials.
type Remote struct {
	Security
	Name         string       `json:"name,omitempty"`
	LocalAccount string       `json:"local_account,omitempty"`
	URLs         []string     `json:"urls,omitempty"`
	Deny         *LeafDenials `json:"deny,omitempty"`
}

// LeafDenials are the subjects that do not cross a leaf link.
type LeafDenials struct {
	Exports []string `json:"exports,omitempty"`
	Imports []string `json:"imports,omitempty"`
}

// MQTTSettings describes the listener for MQTT.
type MQTTSettings struct {
	Security
	Host           string        `json:"host,omitempty"`
	Port           int           `json:"port,omitempty"`
	NoAuthUser     string        `json:"no_auth_user,omitempty"`
	TLSMap         bool          `json:"tls_map,omitempty"`
	TLSPinnedCerts []string      `json:"tls_pinned_certs,omitempty"`
	JSDomain       string        `json:"js_domain,omitempty"`
	AckWait        time.Duration `json:"ack_wait,omitempty"`
	MaxAckPending  int           `json:"max_ack_pending,omitempty"`
}

// WebSocketSettings describes the listener for WebSocket clients.
type WebSocketSettings struct {
	Security
	Host             string        `json:"host,omitempty"`
	Port             int           `json:"port,omitempty"`
	Advertise        string        `json:"advertise,omitempty"`
	NoAuthUser       string        `json:"no_auth_user,omitempty"`
	JWTCookie        string        `json:"jwt_cookie,omitempty"`
	HandshakeTimeout time.Duration `json:"handshake_timeout,omitempty"`
	NoTLS            bool          `json:"no_tls,omitempty"`
	TLSMap           bool          `json:"tls_map,omitempty"`
	TLSPinnedCerts   []string      `json:"tls_pinned_certs,omitempty"`
	SameOrigin       bool          `json:"same_origin,omitempty"`
	AllowedOrigins   []string      `json:"allowed_origins,omitempty"`
	Compression      bool          `json:"compression,omitempty"`
}

// OCSPCache counts the uses of the cache of peers' OCSP responses.
type OCSPCache struct {
	Type      string `json:"cache_type,omitempty"`
	Hits      int64  `json:"cache_hits,omitempty"`
	Misses    int64  `json:"cache_misses,omitempty"`
	Responses int64  `json:"cached_responses,omitempty"`
	Good      int64  `json:"cached_good_responses,omitempty"`
	Revoked   int64  `json:"cached_revoked_responses,omitempty"`
	Unknown   int64  `json:"cached_unknown_responses,omitempty"`
}

// Proxies lists the proxies that a server trusts.
type Proxies struct {
	Trusted []Proxy `json:"trusted,omitempty"`
}

// Proxy is a proxy's public key.
type Proxy struct {
	Key string `json:"key"`
}

// DiskWaits says how long work has waited for the disk.
type DiskWaits struct {
	Waiters     int64  `json:"waiters"`
	Waits       int64  `json:"waits"`
	WaitTime    uint64 `json:"wait_time"`
	MaxWaitTime uint64 `json:"max_wait_time"`
}
