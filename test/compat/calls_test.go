package compat

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/patchbay-tests/compat/peer"
)

// path leads from a caller to one of two services on a topic, whose versions differ.
type path struct {
	caller          host
	target, another host
	service, fields string // the target's
	otherFields     string
	direct          bool
}

func (p path) call(cmd string, order peer.Order) peer.Call {
	return peer.Call{Pattern: p.fields + ",cmd:" + cmd, Order: order, Meta: map[string]string{"tenant": "acme"}}
}

func TestCalls(t *testing.T) {
	for _, generalVersion := range versions {
		for _, callerVersion := range versions {
			for _, target := range []string{"general", "special"} {
				for _, way := range []string{"direct", "topic subject", "relayed"} {
					t.Run(fmt.Sprintf("general is %s/%s calls %s/%s", generalVersion, callerVersion, target, way), func(t *testing.T) {
						testPath(t, newPath(t, generalVersion, callerVersion, target, way))
					})
				}
			}
		}
	}
}

func newPath(t *testing.T, generalVersion, callerVersion, target, way string) path {
	s := newServer(t)
	p := path{service: target, direct: way == "direct"}
	for _, service := range [][3]string{{"general", general, generalVersion}, {"special", special, other(generalVersion)}} {
		name, fields, version := service[0], service[1], service[2]
		// Only one of the two hears the topic subject, so the way that a call takes is certain.
		deaf := way == "relayed" && name == target || way == "topic subject" && name != target
		h := start(t, s, version, peer.Config{Name: name, Pattern: fields, Deaf: deaf})
		if name == target {
			p.target, p.fields = h, fields
		} else {
			p.another, p.otherFields = h, fields
		}
	}
	p.caller = start(t, s, callerVersion, peer.Config{Name: "caller", TopicOnly: !p.direct})
	if p.direct {
		require.Len(t, p.caller.table(t), 4)
	}
	return p
}

func testPath(t *testing.T, p path) {
	t.Run("results", p.testResults)
	t.Run("errors", p.testErrors)
	t.Run("nested calls", p.testNestedCalls)
	t.Run("cancellation", p.testCancellation)
	t.Run("events", p.testEvents)
	t.Run("streams", p.testStreams)
}

func (p path) testResults(t *testing.T) {
	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	for _, text := range []string{"", "é\"\n", strings.Repeat("x", 500_000)} {
		c := p.call("rate", peer.Order{Text: text})
		c.Meta["a b&"], c.Trace, c.Timeout = "=\r\né%", trace, time.Hour
		got := p.caller.act(t, c)
		require.Empty(t, got.Is, got.Message)
		assert.InDelta(t, time.Hour, got.Answer.Left, float64(patience))
		got.Answer.Left = 0
		assert.Equal(t, peer.Answer{Service: p.service, Text: text, Trace: trace, Meta: c.Meta, OnTopicSubject: !p.direct}, got.Answer)
	}
}

func (p path) testErrors(t *testing.T) {
	got := p.caller.act(t, p.call("rate", peer.Order{Do: "fail"}))
	assert.ElementsMatch(t, []string{"NoRate", "UnexpectedEOF"}, got.Is)
	assert.Contains(t, got.Message, "no rate")
	assert.Equal(t, []any{409, "[7]", []string{p.service}, false}, []any{got.Code, string(got.Details), got.Hops, got.NotRun})

	got = p.caller.act(t, p.call("rate", peer.Order{Do: "panic"}))
	assert.Equal(t, []any{[]string{"Internal"}, false}, []any{got.Is, got.NotRun})

	assert.Equal(t, []string{"Invalid"}, p.caller.act(t, p.call("rate,count:many", peer.Order{})).Is)

	only := p.call("rate", peer.Order{})
	only.Only = p.otherFields + ",cmd:rate"
	for _, refused := range []peer.Call{p.call("unknown", peer.Order{}), only} {
		got = p.caller.act(t, refused)
		assert.Equal(t, []any{[]string{"NotFound"}, true}, []any{got.Is, got.NotRun}, refused)
	}
}

func (p path) testNestedCalls(t *testing.T) {
	next := p.otherFields + ",cmd:rate"
	got := p.caller.act(t, p.call("rate", peer.Order{Do: "nest", Next: next}))
	require.Empty(t, got.Is, got.Message)
	nested := got.Answer.Service
	assert.NotEqual(t, p.service, nested)
	assert.Equal(t, map[string]string{"tenant": "acme"}, got.Answer.Meta)

	got = p.caller.act(t, p.call("rate", peer.Order{Do: "nest", Next: next, Text: "fail"}))
	assert.ElementsMatch(t, []string{"NoRate", "UnexpectedEOF"}, got.Is)
	assert.Equal(t, []string{nested, p.service}, got.Hops)

	got = p.caller.act(t, p.call("rate", peer.Order{Do: "nest", Next: next + ",count:many"}))
	assert.Equal(t, []any{[]string{"Downstream"}, false}, []any{got.Is, got.NotRun})
}

func (p path) testCancellation(t *testing.T) {
	for _, method := range [][2]string{{"Act", "rate"}, {"Stream", "list"}} {
		c := p.call(method[1], peer.Order{Do: "wait", Text: method[0]})
		c.Timeout = time.Hour
		var got peer.Outcome
		pending := p.caller.client.Go("Peer."+method[0], c, &got, nil)
		p.target.awaitNotes(t, "waiting "+method[0])
		p.caller.do(t, "Cancel")
		require.NoError(t, (<-pending.Done).Error)
		assert.Equal(t, []string{"Canceled"}, got.Is)
		p.target.awaitNotes(t, method[0]+": context canceled")
	}
}

func (p path) testEvents(t *testing.T) {
	before := [2]int{len(p.target.notes(t)), len(p.another.notes(t))}
	var want [2][]string
	for _, text := range []string{"1", "2", "3"} {
		got := ask[peer.Outcome](t, p.caller, "Publish", p.call("rate", peer.Order{Do: "note", Text: text}))
		require.Empty(t, got.Is, got.Message)
		want[0] = append(want[0], "action "+text+" acme", "listener "+text+" acme")
		if p.otherFields == general {
			want[1] = append(want[1], "listener "+text+" acme")
		}
	}
	p.target.awaitNotes(t, want[0]...)
	p.another.awaitNotes(t, want[1]...)
	assert.ElementsMatch(t, want[0], p.target.notes(t)[before[0]:])
	assert.ElementsMatch(t, want[1], p.another.notes(t)[before[1]:])
}

func (p path) testStreams(t *testing.T) {
	// The long one is more than a stream may send before its reader acknowledges.
	for _, order := range []peer.Order{{}, {Count: 3, Do: "fail"}, {Count: 600, Text: strings.Repeat("x", 10_000)}} {
		got := ask[peer.Outcome](t, p.caller, "Stream", p.call("list", order))
		require.Len(t, got.Items, order.Count, got.Message)
		for n, item := range got.Items {
			require.Equal(t, fmt.Sprint(p.service, " ", n, " acme", order.Text), item)
		}
		if order.Do == "fail" {
			assert.ElementsMatch(t, []string{"NoRate", "UnexpectedEOF"}, got.Is)
		} else {
			assert.Empty(t, got.Is, got.Message)
		}
	}
}

func TestGatherReachesBothVersions(t *testing.T) {
	s := newServer(t)
	for _, version := range versions {
		start(t, s, version, peer.Config{Name: version, Pattern: general})
	}
	for _, version := range versions {
		caller := start(t, s, version, peer.Config{Name: "caller"})
		got := ask[peer.Outcome](t, caller, "Gather", peer.Call{Pattern: general + ",cmd:rate"})
		assert.Empty(t, got.Is, got.Message)
		assert.ElementsMatch(t, versions, got.Items)
	}
}
