package gossip

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/natsconn"
)

// These tests give reports straight to a host that follows the topic "tax". Package core tests the exchange on real servers.
func newListener() *Gossip {
	self := driver.Instance{ID: "self", Service: "self"}
	g := New(Config{Self: self, Heartbeat: time.Second, Conn: &natsconn.Conn{}, Table: table.New(self), Log: slog.New(slog.DiscardHandler)})
	g.watches.Set("tax", &topicWatch{topic: "tax", followers: 1})
	return g
}

func from(op string, rev uint64, patterns ...string) report {
	r := report{Op: op, peer: peer{"other", "tax"}, Service: "tax", Rev: rev, Every: time.Second}
	for _, p := range patterns {
		r.Routes = append(r.Routes, route{Offer: table.Offer{Pattern: "topic:tax," + p}})
	}
	return r
}

// give returns whether the host then lacks something that the sender has said.
func give(t *testing.T, g *Gossip, r report) (behind bool) {
	t.Helper()
	data, err := json.Marshal(r)
	require.NoError(t, err)
	parsed, err := parseReport(data)
	require.NoError(t, err)
	_, behind = g.apply(parsed, time.Now())
	return behind
}

func listed(g *Gossip) (rows []string) {
	for _, row := range g.Table.Rows("tax") {
		rows = append(rows, fmt.Sprint(row.Pattern.String()[len("topic:tax,"):], " ", len(row.Replicas)))
	}
	return rows
}

func TestAMissedChangeIsNoticedAndAnOldOneIgnored(t *testing.T) {
	g := newListener()
	assert.True(t, give(t, g, from(opBeat, 1)))
	assert.False(t, give(t, g, from(opFull, 1, "a:1")))
	assert.False(t, give(t, g, from(opChange, 2, "b:1")))
	assert.True(t, give(t, g, from(opChange, 4, "d:1")))
	assert.Equal(t, []string{"a:1 1", "b:1 1"}, listed(g))

	assert.False(t, give(t, g, from(opFull, 4, "c:1", "d:1")))
	assert.False(t, give(t, g, from(opFull, 1, "a:1")))
	assert.Equal(t, []string{"c:1 1", "d:1 1"}, listed(g))
}

func TestAListInPartsCountsOnlyWhenItIsWhole(t *testing.T) {
	g, first, last := newListener(), from(opFull, 1, "a:1"), from(opFull, 1, "b:1")
	first.More, last.Part = true, 1
	assert.True(t, give(t, g, last))
	assert.False(t, give(t, g, first))
	assert.Empty(t, listed(g))
	assert.False(t, give(t, g, last))
	assert.Len(t, listed(g), 2)
}

func TestAListIsAskedForOnce(t *testing.T) {
	m, now := &member{}, time.Now()
	assert.Equal(t, opPing, m.nextQuestion(false, now), "an announcement can overtake the list")
	assert.Equal(t, opAsk, m.nextQuestion(true, now))
	assert.Empty(t, m.nextQuestion(true, now.Add(time.Second)))
	assert.Equal(t, opAsk, m.nextQuestion(true, now.Add(2*patience)), "the question may be lost")
}

func TestSilenceCountsOnlyWhileTheHostIsConnected(t *testing.T) {
	g, later := newListener(), time.Now().Add(time.Minute)
	give(t, g, from(opFull, 1, "a:1"))
	g.due(later, false)
	g.due(later.Add(2*time.Second), true)
	assert.Equal(t, []string{"a:1 1"}, listed(g))
	g.due(later.Add(4*time.Second), true)
	assert.Equal(t, []string{"a:1 0"}, listed(g), "it stays reserved")
}

func TestOnlyANewerReplicaReleasesWhatItLacks(t *testing.T) {
	g, here := newListener(), from(opHere, 0)
	give(t, g, from(opFull, 1, "a:1"))
	give(t, g, from(opBye, 2))
	here.Age = time.Hour
	give(t, g, here)
	assert.Equal(t, []string{"a:1 0"}, listed(g))
	here.Age = 0
	give(t, g, here)
	assert.Empty(t, listed(g))
}

func TestAReportMustFitItsSubject(t *testing.T) {
	full, ask := from(opFull, 1), from(opAsk, 0)
	require.NoError(t, full.fitsSubject("_PB.tell.all.tax"))
	require.NoError(t, ask.fitsSubject("_PB.ask.all.tax"))
	require.Error(t, full.fitsSubject("_PB.ask.all.tax"), "a caller cannot announce routes")
	require.Error(t, full.fitsSubject("_PB.tell.all.other"))
}

func FuzzReports(f *testing.F) {
	for _, op := range []string{opFull, opChange, opBye, opReserved, opHere, opRetire} {
		f.Add(fmt.Appendf(nil, `{"op":%q,"host":"other","topic":"tax","service":"tax","rev":2,"remove":["topic:tax,a:1"],"routes":[{"pattern":"topic:tax,b:1","service":"s"}]}`, op))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		g := newListener()
		give(t, g, from(opFull, 1, "a:1"))
		if r, err := parseReport(data); err == nil {
			g.apply(r, time.Now())
		}
		for _, row := range g.Table.Rows(">") {
			assert.True(t, g.follows(row.Pattern.Topic))
			assert.True(t, len(row.Replicas) > 0 || row.ReservedFor != "")
		}
	})
}
