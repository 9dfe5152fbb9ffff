package sysclient

import (
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Jsz is JetStream on one server, with a page of its accounts.
type Jsz struct {
	JetStreamUsage
	ServerID        string             `json:"server_id"`
	Now             time.Time          `json:"now"`
	Disabled        bool               `json:"disabled,omitempty"`
	Config          JetStreamSettings  `json:"config"`
	Limits          *JetStreamLimits   `json:"limits,omitempty"`
	Meta            *MetaGroup         `json:"meta_cluster,omitempty"`
	Streams         int                `json:"streams"`
	StreamsLeader   int                `json:"streams_leader,omitempty"`
	Consumers       int                `json:"consumers"`
	ConsumersLeader int                `json:"consumers_leader,omitempty"`
	Messages        int64              `json:"messages"`
	Bytes           int64              `json:"bytes"`
	Total           int                `json:"total"`
	Details         []JetStreamAccount `json:"account_details,omitempty"`
}

// JetStreamSummary is JetStream's part of VARZ and STATSZ.
type JetStreamSummary struct {
	Config *JetStreamSettings `json:"config,omitempty"`
	Stats  *JetStreamUsage    `json:"stats,omitempty"`
	Limits *JetStreamLimits   `json:"limits,omitempty"`
	Meta   *MetaGroup         `json:"meta,omitempty"`
}

// JetStreamSettings is how a server stores streams.
type JetStreamSettings struct {
	Domain       string        `json:"domain,omitempty"`
	StoreDir     string        `json:"store_dir,omitempty"`
	MaxMemory    int64         `json:"max_memory"`
	MaxStorage   int64         `json:"max_storage"`
	SyncInterval time.Duration `json:"sync_interval,omitempty"`
	SyncAlways   bool          `json:"sync_always,omitempty"`
	CompressOK   bool          `json:"compress_ok,omitempty"`
	UniqueTag    string        `json:"unique_tag,omitempty"`
	Strict       bool          `json:"strict,omitempty"`
}

// JetStreamUsage is what a server or an account uses, in bytes and counts. A reservation of the
// largest uint64 means no limit.
type JetStreamUsage struct {
	Memory          uint64   `json:"memory"`
	Storage         uint64   `json:"storage"`
	ReservedMemory  uint64   `json:"reserved_memory"`
	ReservedStorage uint64   `json:"reserved_storage"`
	Accounts        int      `json:"accounts"`
	HAAssets        int      `json:"ha_assets"`
	API             APIUsage `json:"api"`
}

// APIUsage counts requests to the JetStream API.
type APIUsage struct {
	Level    int   `json:"level"`
	Total    int64 `json:"total"`
	Errors   int64 `json:"errors"`
	Inflight int64 `json:"inflight,omitempty"`
}

// JetStreamLimits are a server's bounds on streams and consumers.
type JetStreamLimits struct {
	MaxRequestBatch           int           `json:"max_request_batch,omitempty"`
	MaxAckPending             int           `json:"max_ack_pending,omitempty"`
	MaxHAAssets               int           `json:"max_ha_assets,omitempty"`
	MaxDuplicateWindow        time.Duration `json:"max_duplicate_window,omitempty"`
	MaxBatchSize              int           `json:"max_batch_size,omitempty"`
	MaxBatchTimeout           time.Duration `json:"max_batch_timeout,omitempty"`
	MaxBatchInflightPerStream int           `json:"max_batch_inflight_per_stream,omitempty"`
	MaxBatchInflightTotal     int           `json:"max_batch_inflight_total,omitempty"`
	DefaultMaxConsumers       int           `json:"default_max_consumers,omitempty"`
}

// MetaGroup is the Raft group that places streams and consumers.
type MetaGroup struct {
	Name            string        `json:"name,omitempty"`
	Leader          string        `json:"leader,omitempty"`
	Peer            string        `json:"peer,omitempty"`
	Replicas        []Replica     `json:"replicas,omitempty"`
	ClusterSize     int           `json:"cluster_size"`
	QuorumNeeded    int           `json:"quorum_needed"`
	Rescue          bool          `json:"rescue,omitempty"`
	Pending         int           `json:"pending"`
	PendingRequests int           `json:"pending_requests"`
	PendingInfos    int           `json:"pending_infos"`
	Snapshot        *MetaSnapshot `json:"snapshot,omitempty"`
}

// MetaSnapshot describes the meta group's last snapshot and what came after it.
type MetaSnapshot struct {
	PendingEntries int64         `json:"pending_entries"`
	PendingSize    int64         `json:"pending_size"`
	LastTime       time.Time     `json:"last_time,omitzero"`
	LastDuration   time.Duration `json:"last_duration,omitempty"`
}

// Replica is a follower in a Raft group.
type Replica struct {
	Name    string        `json:"name"`
	Peer    string        `json:"peer"`
	Current bool          `json:"current"`
	Offline bool          `json:"offline,omitempty"`
	Pending bool          `json:"pending,omitempty"`
	Active  time.Duration `json:"active"`
	Lag     uint64        `json:"lag,omitempty"`
}

// JetStreamAccount is one account's JetStream on one server.
type JetStreamAccount struct {
	JetStreamUsage
	Name    string   `json:"name"`
	ID      string   `json:"id"`
	Streams []Stream `json:"stream_detail,omitempty"`
}

// Stream is a stream as one server holds it.
type Stream struct {
	Name               string                       `json:"name"`
	Created            time.Time                    `json:"created"`
	Config             *jetstream.StreamConfig      `json:"config,omitempty"`
	State              jetstream.StreamState        `json:"state"`
	Cluster            *Placement                   `json:"cluster,omitempty"`
	Mirror             *jetstream.StreamSourceInfo  `json:"mirror,omitempty"`
	Sources            []jetstream.StreamSourceInfo `json:"sources,omitempty"`
	Consumers          []jetstream.ConsumerInfo     `json:"consumer_detail,omitempty"`
	DirectConsumers    []jetstream.ConsumerInfo     `json:"direct_consumer_detail,omitempty"`
	RaftGroup          string                       `json:"stream_raft_group,omitempty"`
	ConsumerRaftGroups []ConsumerGroup              `json:"consumer_raft_groups,omitempty"`
}

// Placement says which servers hold a stream. Desired is set while it moves or scales.
type Placement struct {
	Name           string          `json:"name,omitempty"`
	RaftGroup      string          `json:"raft_group,omitempty"`
	Leader         string          `json:"leader,omitempty"`
	LeaderSince    time.Time       `json:"leader_since,omitzero"`
	SystemAccount  bool            `json:"system_account,omitempty"`
	TrafficAccount string          `json:"traffic_account,omitempty"`
	Replicas       []Replica       `json:"replicas,omitempty"`
	Desired        json.RawMessage `json:"desired,omitempty"`
}

// ConsumerGroup names a consumer's Raft group.
type ConsumerGroup struct {
	Name      string `json:"name"`
	RaftGroup string `json:"raft_group,omitempty"`
}

// RaftGroup is one server's state in a Raft group.
type RaftGroup struct {
	ID              string                `json:"id"`
	State           string                `json:"state"`
	Size            int                   `json:"size"`
	QuorumNeeded    int                   `json:"quorum_needed"`
	Leader          string                `json:"leader,omitempty"`
	LeaderSince     time.Time             `json:"leader_since,omitzero"`
	EverHadLeader   bool                  `json:"ever_had_leader"`
	Term            uint64                `json:"term"`
	VotedFor        string                `json:"voted_for,omitempty"`
	PreviousTerm    uint64                `json:"pterm"`
	PreviousIndex   uint64                `json:"pindex"`
	Committed       uint64                `json:"committed"`
	Applied         uint64                `json:"applied"`
	CatchingUp      bool                  `json:"catching_up,omitempty"`
	Observer        bool                  `json:"observer,omitempty"`
	Paused          bool                  `json:"paused,omitempty"`
	Overrun         bool                  `json:"overrun,omitempty"`
	OverrunCount    int64                 `json:"overrun_count,omitempty"`
	SystemAccount   bool                  `json:"system_account"`
	TrafficAccount  string                `json:"traffic_account"`
	QueuedProposals int                   `json:"ipq_proposal_len"`
	QueuedEntries   int                   `json:"ipq_entry_len"`
	QueuedResponses int                   `json:"ipq_resp_len"`
	QueuedApplies   int                   `json:"ipq_apply_len"`
	WAL             jetstream.StreamState `json:"wal"`
	WALError        json.RawMessage       `json:"wal_error,omitempty"`
	Peers           map[string]RaftPeer   `json:"peers"`
}

// RaftPeer is another member of a Raft group.
type RaftPeer struct {
	Name                string `json:"name"`
	Known               bool   `json:"known"`
	LastReplicatedIndex uint64 `json:"last_replicated_index,omitempty"`
	LastSeen            string `json:"last_seen,omitempty"`
}
