package sysclient_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/sysclient"
)

// jsonFields returns a struct's fields by key, with those of embedded structs.
func jsonFields(t reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for _, f := range reflect.VisibleFields(t) {
		if key, _, _ := strings.Cut(f.Tag.Get("json"), ","); key != "" && key != "-" {
			fields[key] = f.Type
		}
	}
	return fields
}

func element(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	return t
}

func compareFields(t *testing.T, path string, theirs, ours reflect.Type) {
	theirs, ours = element(theirs), element(ours)
	if ours.Kind() != reflect.Struct || !strings.HasSuffix(ours.PkgPath(), "/sysclient") {
		return
	}
	have := jsonFields(ours)
	for key, field := range jsonFields(theirs) {
		if assert.Contains(t, have, key, "%s lacks a field", path) {
			compareFields(t, path+"."+key, field, have[key])
		}
	}
}

// This covers the fields that only operators, TLS or proxies would fill in.
func TestTypesHaveEveryFieldOfTheServers(t *testing.T) {
	for _, pair := range [][2]any{
		{server.ServerInfo{}, sysclient.ServerInfo{}}, {server.ServerID{}, sysclient.Identity{}},
		{server.Varz{}, sysclient.Varz{}}, {server.ServerStats{}, sysclient.Statsz{}},
		{server.ExpvarzStatus{}, sysclient.Expvarz{}}, {server.Connz{}, sysclient.Connz{}},
		{server.Subsz{}, sysclient.Subsz{}}, {server.JSInfo{}, sysclient.Jsz{}},
		{server.HealthStatus{}, sysclient.Health{}}, {server.Routez{}, sysclient.Routez{}},
		{server.Gatewayz{}, sysclient.Gatewayz{}}, {server.Leafz{}, sysclient.Leafz{}},
		{server.Accountz{}, sysclient.Accountz{}}, {server.RaftzStatus{}, sysclient.Raftz{}},
		{server.IpqueueszStatus{}, sysclient.Queue{}}, {server.ProfilezStatus{}, sysclient.Profilez{}},
		{server.AccountStatz{}, sysclient.AccountStatz{}}, {server.UserInfo{}, sysclient.User{}},

		{server.ConnzEventOptions{}, sysclient.ConnzOptions{}}, {server.SubszEventOptions{}, sysclient.SubszOptions{}},
		{server.JszEventOptions{}, sysclient.JszOptions{}}, {server.RoutezEventOptions{}, sysclient.RoutezOptions{}},
		{server.GatewayzEventOptions{}, sysclient.GatewayzOptions{}}, {server.LeafzEventOptions{}, sysclient.LeafzOptions{}},
		{server.AccountzEventOptions{}, sysclient.AccountOptions{}}, {server.RaftzEventOptions{}, sysclient.RaftzOptions{}},
		{server.AccountStatzEventOptions{}, sysclient.AccountStatzOptions{}},
		{server.IpqueueszEventOptions{}, sysclient.IPQueueszOptions{}}, {server.ProfilezEventOptions{}, sysclient.ProfilezOptions{}},
	} {
		compareFields(t, fmt.Sprintf("%T", pair[1]), reflect.TypeOf(pair[0]), reflect.TypeOf(pair[1]))
	}
}

// assertKept fails for each value in theirs, other than a zero, that ours lacks.
func assertKept(t *testing.T, path string, theirs, ours any) {
	switch theirs := theirs.(type) {
	case map[string]any:
		have, _ := ours.(map[string]any)
		for key, value := range theirs {
			assertKept(t, path+"."+key, value, have[key])
		}
	case []any:
		if have, _ := ours.([]any); assert.Len(t, have, len(theirs), path) {
			for i := range theirs {
				assertKept(t, path+"[]", theirs[i], have[i])
			}
		}
	case nil:
	default:
		if !reflect.ValueOf(theirs).IsZero() && theirs != "0001-01-01T00:00:00Z" {
			assert.Equal(t, theirs, ours, path)
		}
	}
}

func TestTypesKeepRealAnswers(t *testing.T) {
	patchbaytest.NeedsServer(t, "2.12", "server metadata")
	t.Parallel()
	const gateway = `gateway { name: %s, listen: "127.0.0.1:-1", gateways: [%s] }`
	far := patchbaytest.NewServer(t, patchbaytest.NoJetStream(), patchbaytest.Config(accounts+fmt.Sprintf(gateway, "far", "")))
	near := patchbaytest.NewServer(t, patchbaytest.NoJetStream(), patchbaytest.Config(
		accounts+fmt.Sprintf(gateway, "near", fmt.Sprintf(`{name: far, url: "nats://%s"}`, far.GatewayAddr()))))
	cluster := patchbaytest.NewCluster(t, patchbaytest.Config(accounts+hub+`
		server_tags: [eu]
		server_metadata: {rack: "7"}
		websocket { listen: "127.0.0.1:-1", no_tls: true }`))
	patchbaytest.NewServer(t, patchbaytest.NoJetStream(), patchbaytest.Config(accounts+leafOf(leafAddress(t, cluster[0]))))
	eventually(t, func() bool { return cluster[0].NumLeafNodes() == 2 && near.NumOutboundGateways() == 1 })

	app := cluster[0].Connect(t, as("app"))
	_, err := app.QueueSubscribeSync("work", "q")
	require.NoError(t, err)
	js, err := jetstream.New(app)
	require.NoError(t, err)
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Subjects: []string{"s"}, Replicas: 3})
	require.NoError(t, err)
	_, err = stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "C", Replicas: 1})
	require.NoError(t, err)
	_, err = js.Publish(t.Context(), "s", []byte("x"))
	require.NoError(t, err)

	const subs = `"subscriptions":true,"subscriptions_detail":true`
	for _, c := range []struct {
		on            *patchbaytest.Server
		name, options string
		into          any
	}{
		{cluster[0], "VARZ", ``, new(sysclient.Varz)},
		{near, "VARZ", ``, new(sysclient.Varz)},
		{cluster[0], "STATSZ", ``, new(sysclient.Statsz)},
		{near, "STATSZ", ``, new(sysclient.Statsz)},
		{cluster[0], "EXPVARZ", ``, new(sysclient.Expvarz)},
		{cluster[0], "CONNZ", `"auth":true,"state":2,` + subs, new(sysclient.Connz)},
		{cluster[0], "SUBSZ", subs, new(sysclient.Subsz)},
		{cluster[0], "JSZ", `"consumer":true,"config":true,"raft":true`, new(sysclient.Jsz)},
		{cluster[0], "HEALTHZ", `"details":true,"account":"APP","stream":"NONE"`, new(sysclient.Health)},
		{cluster[0], "ROUTEZ", subs, new(sysclient.Routez)},
		{near, "GATEWAYZ", `"accounts":true,` + subs, new(sysclient.Gatewayz)},
		{cluster[0], "LEAFZ", subs, new(sysclient.Leafz)},
		{cluster[0], "ACCOUNTZ", `"account":"APP"`, new(sysclient.Accountz)},
		{cluster[0], "ACCOUNTZ", `"account":"IDLE"`, new(sysclient.Accountz)},
		{cluster[0], "RAFTZ", `"account":"APP"`, new(sysclient.Raftz)},
		{cluster[0], "IPQUEUESZ", `"all":true`, new(map[string]sysclient.Queue)},
		{cluster[0], "PROFILEZ", `"name":"heap"`, new(sysclient.Profilez)},
	} {
		msg, err := c.on.Connect(t, as("sys")).Request("$SYS.REQ.SERVER."+c.on.ID()+"."+c.name, []byte("{"+c.options+"}"), wait)
		require.NoError(t, err, c.name)
		var answer struct{ Data, Statsz json.RawMessage }
		require.NoError(t, json.Unmarshal(msg.Data, &answer))
		raw := append(answer.Data, answer.Statsz...) //nolint:gocritic // one of them is empty
		require.NoError(t, codec.Unmarshal(raw, c.into), c.name)
		again, err := codec.Marshal(c.into)
		require.NoError(t, err)
		var theirs, ours any
		require.NoError(t, json.Unmarshal(raw, &theirs))
		require.NoError(t, json.Unmarshal(again, &ours))
		require.NotEmpty(t, theirs, c.name)
		assertKept(t, c.name, theirs, ours)
	}

	sys := newClient(t, cluster[1], "sys")
	eventually(t, func() bool {
		leaders, err := sys.Jsz(t.Context(), sysclient.JszOptions{LeaderOnly: true})
		return err == nil && len(leaders) == 1 && leaders[0].Data.Meta.Leader == leaders[0].Server.Name
	})
}
