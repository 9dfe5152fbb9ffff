package hemera_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/embedded"
	"github.com/patchbay-go/patchbay/plugins/hemera"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/streaming/streamingtest"
)

// startNode runs testdata/peer.js, and returns a function that reads its log.
func startNode(t *testing.T, url string) (log func() string) {
	_, noNode := exec.LookPath("node")
	_, noPackages := os.Stat("testdata/node_modules/nats-hemera")
	if err := errors.Join(noNode, noPackages); err != nil {
		if os.Getenv("PATCHBAY_REQUIRE_TOOLS") == "1" {
			t.Fatal(err)
		}
		t.Skip("needs Node, and npm ci in testdata")
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer file.Close()
	log = func() string {
		data, _ := os.ReadFile(file.Name())
		return string(data)
	}
	cmd := exec.CommandContext(t.Context(), "node", "testdata/peer.js", url)
	cmd.Stderr = file
	_, err = cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	line, _ := bufio.NewReader(out).ReadString('\n')
	require.Equal(t, "ready\n", line, log())
	return log
}

// outcome is what a Node caller's callback saw.
type outcome struct {
	Result      json.RawMessage
	Error       object
	Meta, Trace object
}

func fromNode(t *testing.T, h *core.Host, message object, replies int) []outcome {
	t.Helper()
	return act[[]outcome](t, t.Context(), h, "topic:node,cmd:act", object{"to": message, "replies": replies})
}

func forward(topic string, to object) object {
	return object{"topic": topic, "cmd": "forward", "to": to}
}

type nodeContext struct{ Message, Meta, Delegate, Trace object }

func TestWithNode(t *testing.T) {
	s := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	log := startNode(t, s.URL())
	news := make(chan string, 10)
	var loops atomic.Int64
	var server *core.Host
	server = s.Host(t, "server", bridged, service, listener("topic:news", news),
		action("topic:go,cmd:loop", func(ctx context.Context, _ *core.Request) (any, error) {
			loops.Add(1)
			return nil, server.Act(ctx, "", forward("node", object{"topic": "go", "cmd": "loop"}), nil)
		}))
	client, ctx := s.Host(t, "client", bridged), t.Context()
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00"

	t.Run("Go calls Node", func(t *testing.T) {
		assert.Equal(t, 3, act[int](t, ctx, client, "topic:node,cmd:add", object{"a": 1, "b": 2}))
		assert.Nil(t, act[any](t, ctx, client, "topic:node,cmd:nothing", nil))
		require.ErrorIs(t, client.Act(ctx, "topic:node,cmd:bigint", nil, nil), core.ErrInternal)
		require.ErrorIs(t, client.Act(ctx, "topic:node,cmd:silent", nil, nil, core.Timeout(50*time.Millisecond)), context.DeadlineExceeded)

		err := client.Act(ctx, "topic:node,cmd:fail", nil, nil)
		require.ErrorIs(t, err, errStock)
		e := core.AsError(err)
		assert.Equal(t, "no stock", e.Message)
		assert.JSONEq(t, `{"sku":"a"}`, string(e.Details))
		assert.Equal(t, []core.Hop{{Service: "peer", Pattern: "topic:node"}}, e.Hops)
		assert.False(t, e.NotRun)
		with, _ := errors.AsType[*hemera.Error](err)
		assert.JSONEq(t, `"E_STOCK"`, string(with.Properties["code"]))

		err = client.Act(ctx, "topic:node,cmd:unknown", nil, nil)
		require.ErrorIs(t, err, core.ErrNotFound)
		assert.True(t, core.NotRun(err))
	})

	t.Run("Node calls Go", func(t *testing.T) {
		got := fromNode(t, client, object{"topic": "go", "cmd": "add", "a": 1, "b": 2, "meta$": object{"n": 1}, "trace$": object{"traceId": "T1"}}, 1)[0]
		assert.JSONEq(t, "3", string(got.Result))
		assert.Equal(t, object{"n": 1.0}, got.Meta)
		assert.Equal(t, "T1", got.Trace["traceId"])

		e := fromNode(t, client, object{"topic": "go", "cmd": "fail"}, 1)[0].Error
		assert.Subset(t, e, object{"name": "OutOfStock", "message": "no stock", "code": 409.0, "details": object{"sku": "a"}, "known": true})
		assert.Equal(t, []any{object{"app": "server", "service": "go", "method": "topic:go,cmd:fail", "instance": server.ID()}}, e["hops"])
		for name, message := range map[string]object{
			"PatternNotFound": {"topic": "go", "cmd": "unknown"},
			"ValidationError": {"topic": "go", "cmd": "add", "a": "one"},
			"Internal":        {"topic": "go", "cmd": "panic"},
		} {
			assert.Subset(t, fromNode(t, client, message, 1)[0].Error, object{"name": name, "isError": true})
		}
	})

	t.Run("Node to Go to Node keeps meta and trace, and not the delegate", func(t *testing.T) {
		meta := object{"user": "ann", "n": 5.0, "digits": "5", "deep": object{"a": []any{true, nil}}}
		extras := object{"meta$": meta, "delegate$": object{"d": 1}, "trace$": object{"traceId": "T1", "spanId": "S1"}}
		call := func(message object, into any) {
			for key, value := range extras {
				message[key] = value
			}
			require.NoError(t, json.Unmarshal(fromNode(t, client, message, 1)[0].Result, into))
		}
		var inGo, inNode nodeContext
		call(object{"topic": "go", "cmd": "context"}, &inGo)
		assert.Subset(t, inGo.Meta, object{"user": "ann", "n": "5", "deep": `{"a":[true,null]}`})
		assert.Equal(t, object{"d": 1.0}, inGo.Delegate)
		call(forward("go", object{"topic": "node", "cmd": "context"}), &inNode)
		assert.Subset(t, inNode.Meta, meta)
		assert.Empty(t, inNode.Delegate)
		assert.Subset(t, inNode.Trace, object{"traceId": "T1", "parentSpanId": "S1"})

		e := fromNode(t, client, forward("go", object{"topic": "node", "cmd": "fail"}), 1)[0].Error
		assert.Subset(t, e, object{"code": "E_STOCK", "details": object{"sku": "a"}, "known": true})
		assert.Len(t, e["hops"], 2)
		assert.Equal(t, "Downstream", fromNode(t, client, forward("go", object{"topic": "node", "cmd": "unknown"}), 1)[0].Error["name"])
	})

	t.Run("Go to Node to Go keeps meta and trace, and logs no secret", func(t *testing.T) {
		ctx := core.WithMeta(ctx, core.MetaAuthorization, "Bearer s3cret")
		opts := []core.CallOption{hemera.Delegate(object{"d": 1}), core.Header("traceparent", parent)}
		inNode := act[nodeContext](t, ctx, client, "topic:node,cmd:context", object{"password": "hunter2"}, opts...)
		assert.Equal(t, object{"topic": "node", "cmd": "context", "password": "hunter2"}, inNode.Message)
		assert.Equal(t, object{"d": 1.0}, inNode.Delegate)
		assert.Subset(t, inNode.Trace, object{"traceId": parent[3:35], "spanId": parent[36:52], "method": "cmd:context,topic:node"})

		inGo := act[object](t, ctx, client, "", forward("node", object{"topic": "go", "cmd": "context"}), opts...)
		assert.Subset(t, inGo["meta"], object{core.MetaAuthorization: "Bearer s3cret"})
		assert.Equal(t, parent, inGo["traceparent"])
		assert.Nil(t, inGo["delegate"])
		require.Eventually(t, func() bool { return strings.Contains(log(), "cmd:context,topic:go") }, wait, 10*time.Millisecond)
		assert.NotContains(t, log(), "s3cret")
		assert.NotContains(t, log(), "hunter2")

		require.ErrorIs(t, client.Act(ctx, "", forward("node", object{"topic": "go", "cmd": "fail"}), nil), errStock)
		for _, topic := range []string{"go", "node"} {
			err := client.Act(ctx, "", forward("node", object{"topic": topic, "cmd": "unknown"}), nil)
			require.ErrorIs(t, err, core.ErrDownstream)
			assert.False(t, core.NotRun(err), "the outer handler ran")
		}
	})

	t.Run("a loop through Node ends", func(t *testing.T) {
		require.ErrorIs(t, client.Act(ctx, "topic:go,cmd:loop", nil, nil), core.ErrLoop)
		assert.LessOrEqual(t, loops.Load(), int64(driver.MaxDepth))
	})

	t.Run("several replies", func(t *testing.T) {
		assert.Equal(t, []any{1, 2, 3}, collect(ctx, client, "topic:node,cmd:count,to:5", 3))
		assert.Equal(t, []any{1, core.NameHandlerError, 3}, collect(ctx, client, "topic:node,cmd:count,to:3,failAt:2", 3))
		assert.Equal(t, 1, act[int](t, ctx, client, "topic:node,cmd:count,to:3", nil))

		got := fromNode(t, client, object{"topic": "go", "cmd": "count", "a": 3, "failAt": 3, "expectedMessages$": 3}, 3)
		assert.Equal(t, "1 2", string(got[0].Result)+" "+string(got[1].Result))
		assert.Equal(t, "OutOfStock", got[2].Error["name"])
		got = fromNode(t, client, object{"topic": "go", "cmd": "count", "a": 2, "maxMessages$": -1}, 2)
		assert.Equal(t, "1 2", string(got[0].Result)+" "+string(got[1].Result))
	})

	t.Run("meta comes back", func(t *testing.T) {
		checkReplyMeta(t, client, "node")
		var meta map[string]string
		require.NoError(t, client.Act(ctx, "topic:node,cmd:stamp,a:1", nil, nil, hemera.ReplyMeta(&meta)))
		chained := act[nodeContext](t, core.WithAllMeta(ctx, meta), client, "topic:node,cmd:context", nil)
		assert.Equal(t, object{"n": 1.0}, chained.Meta["stamp"])

		got := fromNode(t, client, object{"topic": "go", "cmd": "stamp", "a": 1, "meta$": object{"user": "ann"}}, 1)
		assert.Equal(t, object{"user": "ann", "stamp": object{"n": 1.0}}, got[0].Meta)
	})

	t.Run("a wildcard topic is shared", func(t *testing.T) {
		s.Host(t, "users", bridged, action("topic:user.*,cmd:who", func(_ context.Context, req *core.Request) (any, error) {
			return "go " + req.Topic, nil
		}))
		who := object{"topic": "user.ann", "cmd": "who"}
		for _, message := range []object{who, forward("node", who)} {
			seen := map[string]bool{}
			for i := 0; i < 100 && len(seen) < 2; i++ {
				seen[act[string](t, ctx, client, "", message)] = true
			}
			assert.Equal(t, map[string]bool{"go user.ann": true, "node user.ann": true}, seen)
		}
	})

	t.Run("events", func(t *testing.T) {
		fromNode(t, client, object{"topic": "news", "text": "from node", "pubsub$": true}, 0)
		assert.Equal(t, "from node", receive(t, news))
		require.NoError(t, client.Publish(ctx, "topic:news", object{"text": "from go"}))
		assert.Equal(t, "from go", receive(t, news))
		assert.Equal(t, []string{"from node", "from go"}, act[[]string](t, ctx, client, "topic:node,cmd:heard", nil))
	})

	t.Run("replicas come and go under load", func(t *testing.T) {
		var answers sync.Map
		var callers sync.WaitGroup
		var stop atomic.Bool
		defer callers.Wait()
		defer stop.Store(true)
		for i := range 4 {
			callers.Go(func() {
				message := object{"topic": "mixed", "cmd": "who"}
				if i%2 == 0 {
					message = forward("node", message)
				}
				for who := ""; !stop.Load() && assert.NoError(t, client.Act(ctx, "", message, &who)); {
					answers.Store([2]any{i % 2, who}, true)
				}
			})
		}
		for _, name := range []string{"first", "second", "third"} {
			says := func(context.Context, *core.Request) (any, error) { return name, nil }
			replica := s.Host(t, "mixed", action("topic:mixed,cmd:other", says), bridged, action("topic:mixed,cmd:who", says))
			answers.Clear()
			require.Eventually(t, func() bool {
				n := 0
				for key := range answers.Range {
					if who := key.([2]any)[1]; who == name || who == "node" {
						n++
					}
				}
				return n == 4 // both kinds of caller reach both kinds of replica
			}, wait, time.Millisecond)
			require.NoError(t, replica.Stop(ctx))
			assert.Zero(t, replica.Conn().NumSubscriptions())
		}
	})

	t.Run("nothing stops Node", func(t *testing.T) {
		for _, word := range []string{"constructor", "__proto__", "toString"} {
			require.ErrorIs(t, client.Act(ctx, "topic:node", object{"cmd": word}, nil), core.ErrInvalid)
			require.ErrorIs(t, client.Publish(ctx, "topic:node,cmd:"+word, nil), core.ErrInvalid)
		}
		for _, message := range []string{`{"cmd": ["constructor"]}`, `{"cmd": {"toString":1}}`, `{"constructor":"name"}`, `{"cmd":"add","meta$":{}}`} {
			require.ErrorIs(t, client.Act(ctx, "topic:node", core.Raw(message), nil), core.ErrInvalid, message)
		}
		assert.Equal(t, "constructor", act[nodeContext](t, ctx, client, "topic:node,cmd:context", object{"job": "constructor"}).Message["job"])
		require.ErrorIs(t, client.Act(ctx, "topic:node", nil, nil, core.Attach(driver.NewKind("gather", driver.NoRetry))), core.ErrInvalid)
		require.ErrorIs(t, client.Act(ctx, "topic:node", nil, nil), core.ErrNotFound)
		require.NoError(t, client.Conn().PublishRequest("go", "node", []byte(`{"pattern":{"cmd":"add"}}`)))
		assert.Equal(t, 2, act[int](t, ctx, client, "topic:go,cmd:add,a:2", nil))
		assert.Equal(t, 3, act[int](t, ctx, client, "topic:node,cmd:add,a:1,b:2", nil))
	})
}

func TestNodeOnTheEmbeddedServer(t *testing.T) {
	for login, cfg := range map[string]embedded.Config{"": {}, "me:pw@": {User: "me", Password: "pw"}, "t1@": {Token: "t1"}} {
		t.Run(login, func(t *testing.T) {
			cfg.Listen, cfg.StoreDir = "0", core.Path(t.TempDir())
			s, err := embedded.Start(t.Context(), "svc", cfg, patchbaytest.Logger(t))
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, s.Stop(context.Background())) })
			startNode(t, strings.Replace(s.URL(), "//", "//"+login, 1))
			nc, err := s.Connect(t.Context())
			require.NoError(t, err)
			h := patchbaytest.Start(t, core.Config{Conn: nc}, bridged)
			assert.Equal(t, 3, act[int](t, t.Context(), h, "topic:node,cmd:add,a:1,b:2", nil))
		})
	}
}

func TestANodeHandlerOfStoredMessagesWorksUnchanged(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	startNode(t, s.URL())
	h := s.Host(t, "bridge", bridged, streamingtest.Plugin(streaming.Config{Subscriptions: []streaming.Subscription{{Subject: "feed", Forward: true, MaxAttempts: 1}}}))
	_, err := streaming.Define[object]("feed").Publish(t.Context(), h, object{"text": "hello"})
	require.NoError(t, err)
	streamingtest.Settle(t, h)
	assert.Equal(t, []string{"1: hello"}, act[[]string](t, t.Context(), h, "topic:node,cmd:heard", nil))
}
