package core_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/wire"
)

func TestDiscoveryAndPlainClients(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	h, nc := s.Host(t, "math", addSum, says("topic:hidden", "", core.Local())), s.Connect(t)
	assert.Equal(t, "3", string(request(t, nc, "t", `{"cmd":"add","a":1,"b":2}`).Data))
	failed := request(t, nc, "t", `{"cmd":"add","a":"x"}`)
	assert.Equal(t, "400", failed.Header.Get(micro.ErrorCodeHeader))
	assert.Contains(t, failed.Header.Get(micro.ErrorHeader), `field "a"`)
	_, err := sum.Act(t.Context(), h, sumIn{})
	require.NoError(t, err)

	var ping micro.Ping
	require.NoError(t, json.Unmarshal(request(t, nc, "$SRV.PING", "").Data, &ping))
	assert.Equal(t, [3]string{"math", h.ID(), micro.PingResponseType}, [3]string{ping.Name, ping.ID, ping.Type})
	var info micro.Info
	require.NoError(t, json.Unmarshal(request(t, nc, "$SRV.INFO.math", "").Data, &info))
	require.Len(t, info.Endpoints, 1)
	assert.Equal(t, "topic:t,cmd:add", info.Endpoints[0].Metadata[wire.InfoPattern])
	var stats micro.Stats
	require.NoError(t, json.Unmarshal(request(t, nc, "$SRV.STATS.math."+h.ID(), "").Data, &stats))
	e := stats.Endpoints[0]
	assert.Equal(t, []any{"t-cmd-add", 3, 1, "400:Invalid"}, []any{e.Name, e.NumRequests, e.NumErrors, e.LastError})
	assert.Positive(t, e.AverageProcessingTime)
}

var microHandler = micro.HandlerFunc(func(req micro.Request) {
	var in struct{ Fail, Slow bool }
	_ = json.Unmarshal(req.Data(), &in)
	switch {
	case in.Fail:
		_ = req.Error("418", "a teapot", []byte(`{"brew":false}`))
	case in.Slow:
		time.AfterFunc(300*time.Millisecond, func() { _ = req.RespondJSON("late") })
	default:
		_ = req.RespondJSON("tea", micro.WithHeaders(micro.Headers{"Cup": {"1"}}))
	}
})

func TestMicroHandlersCalledAndMounted(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	nc := s.Connect(t)
	_, err := micro.AddService(nc, micro.Config{Name: "tea", Version: "1.0.0", Endpoint: &micro.EndpointConfig{Subject: "real", Handler: microHandler}})
	require.NoError(t, err)
	require.NoError(t, nc.Flush())
	h := s.Host(t, "mounted", route("topic:mounted", core.Mount(microHandler)))
	// A listener on the topic must not make a slow service look absent.
	_, err = h.On("topic:real", func(context.Context, *core.Request) error { return nil })
	require.NoError(t, err)
	caller := s.Host(t, "caller")
	for _, topic := range []string{"real", "mounted"} {
		requireAnswer(t, "tea", caller, "topic:"+topic)
		requireAnswer(t, "late", caller, "slow:true,topic:"+topic)
		assert.Equal(t, "1", request(t, nc, topic, "").Header.Get("Cup"))
		e := core.AsError(caller.Act(t.Context(), "fail:true,topic:"+topic, nil, nil))
		assert.Equal(t, []any{418, "a teapot", `{"brew":false}`}, []any{e.Code, e.Message, string(e.Details)})
	}
}
