package console

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/sysclient"
)

// systemAccess connects to the system account when the page first asks for the servers.
type systemAccess struct {
	mu     sync.Mutex
	client *sysclient.Client
	own    *nats.Conn
}

func (s *systemAccess) open(ctx context.Context, host *core.Host, settings connect.Config) (_ *sysclient.Client, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil || ctx.Err() != nil {
		return s.client, ctx.Err()
	}
	plugin, hasPlugin := sysclient.From(host)
	switch embedded, isEmbedded := core.Decoration[connect.System](host); {
	case settings.URL != "":
		s.own, err = connect.Dial(ctx, settings, host.Logger(), nats.Name(host.Name()+" "+pluginID))
	case hasPlugin:
		return plugin, nil
	case isEmbedded:
		s.own, err = embedded(ctx)
	}
	if err == nil {
		s.client = sysclient.NewClient(cmp.Or(s.own, host.Conn()), 0)
	}
	return s.client, err
}

func (s *systemAccess) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.own != nil {
		s.own.Close()
	}
}

type server struct {
	Name          string    `json:"name"`
	Cluster       string    `json:"cluster,omitempty"`
	Version       string    `json:"version"`
	JetStream     bool      `json:"jetStream"`
	Start         time.Time `json:"start"`
	CPU           float64   `json:"cpu"`
	Memory        int64     `json:"memory"`
	Connections   int       `json:"connections"`
	Subscriptions int       `json:"subscriptions"`
	SlowConsumers int64     `json:"slowConsumers"`
	Received      int64     `json:"received"`
	Sent          int64     `json:"sent"`
	// Problem is "" for a healthy server.
	Problem string `json:"problem,omitempty"`
}

func (c *Console) getServers(r *http.Request) (any, error) {
	client, err := c.system.open(r.Context(), c.host, c.cfg.System)
	if err != nil {
		return nil, err
	}
	stats, err := client.Statsz(r.Context(), sysclient.Filter{})
	if len(stats) == 0 && err != nil {
		return nil, err
	}
	checks, checkErr := client.Healthz(r.Context(), sysclient.HealthzOptions{})
	var answer struct {
		Servers []server `json:"servers"`
		Warning string   `json:"warning,omitempty"`
	}
	if err = cmp.Or(err, checkErr); err != nil {
		answer.Warning = err.Error()
	}
	for _, reply := range stats {
		who, load := reply.Server, reply.Data
		s := server{
			Name: who.Name, Cluster: who.Cluster, Version: who.Version, JetStream: who.JetStream, Start: load.Start,
			CPU: load.CPU, Memory: load.Mem, Connections: load.Connections, Subscriptions: load.Subscriptions, SlowConsumers: load.SlowConsumers,
			Received: load.Received.Msgs, Sent: load.Sent.Msgs, Problem: "It did not answer the health check.",
		}
		for _, check := range checks {
			if check.Server.ID == who.ID {
				if s.Problem = ""; !check.Data.OK() {
					s.Problem = cmp.Or(check.Data.Reason(), check.Data.Status)
				}
			}
		}
		answer.Servers = append(answer.Servers, s)
	}
	return answer, nil
}
