package directory

import (
	"bytes"
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/patchbay-go/patchbay/internal/link"
	"github.com/patchbay-go/patchbay/internal/pattern"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

func newDirectory(host string, l *link.Link) *Directory[int] {
	return New(Config[int]{
		Host: host, Service: host, Heartbeat: 100 * time.Millisecond, Link: l,
		Logger: slog.New(slog.DiscardHandler), ShapeOf: func(int) *pattern.Shape { return nil },
	})
}

func add(t *testing.T, d *Directory[int], text string) {
	p, err := pattern.Parse(text)
	require.NoError(t, err)
	require.NoError(t, d.Add(context.Background(), p.Topic, []Own[int]{{Pattern: p, Handle: 1}}))
}

func twoHosts(t *testing.T) (a, b *Directory[int]) {
	s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: -1, NoSigs: true, NoLog: true})
	require.NoError(t, err)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	require.True(t, s.ReadyForConnections(time.Minute))
	start := func(name string) *Directory[int] {
		nc, err := nats.Connect(s.ClientURL())
		require.NoError(t, err)
		t.Cleanup(nc.Close)
		d := newDirectory(name, &link.Link{Conn: nc})
		t.Cleanup(d.Close)
		require.NoError(t, d.Start(t.Context()))
		add(t, d, "topic:t,cmd:"+name)
		return d
	}
	return start("a"), start("b")
}

func awaitTarget(t *testing.T, d *Directory[int], cmd string, want func(Target[int]) bool) {
	require.Eventually(t, func() bool {
		var target Target[int]
		return d.Resolve(&target, "t", []byte(`{"topic":"t","cmd":"`+cmd+`"}`), false) == nil && want(target)
	}, 20*time.Second, time.Millisecond)
}

func TestAHeartbeatMendsALostAnnouncement(t *testing.T) {
	a, b := twoHosts(t)
	awaitTarget(t, a, "b", func(to Target[int]) bool { return to.Host == "b" })
	b.speak.Lock()
	b.mu.Lock()
	b.rooms["t"].seat.apply(report{Routes: []Offer{{Pattern: "topic:t,cmd:new"}}, Remove: []string{"topic:t,cmd:b"}})
	b.mu.Unlock()
	b.speak.Unlock()
	awaitTarget(t, a, "new", func(to Target[int]) bool { return to.Host == "b" })
	awaitTarget(t, a, "b", func(to Target[int]) bool { return to.Pattern == nil })
}

func TestAHungHostIsReservedUntilItSpeaksAgain(t *testing.T) {
	a, b := twoHosts(t)
	func() {
		b.speak.Lock()
		defer b.speak.Unlock()
		awaitTarget(t, a, "b", func(to Target[int]) bool { return to.Reserved && to.Service == "b" })
	}()
	awaitTarget(t, a, "b", func(to Target[int]) bool { return to.Host == "b" })
}

// FuzzReports applies lines of reports, and checks that the table stays consistent.
func FuzzReports(f *testing.F) {
	const from = `{"host":"h","service":"s","topic":"t",`
	f.Add([]byte(from + `"op":"full","rev":1,"more":true,"routes":[{"pattern":"topic:t,a:1"}]}` + "\n" +
		from + `"op":"full","rev":1,"part":1,"routes":[{"pattern":"a:1.0,topic:t"},{"pattern":"topic:t"}]}` + "\n" +
		from + `"op":"change","rev":2,"cluster":"c","remove":["topic:t,a:1","x"],"routes":[{"pattern":"topic:t,b:/x/"}]}` + "\n" +
		from + `"op":"bye"}` + "\n" +
		from + `"op":"kept","routes":[{"pattern":"topic:*","service":"k"}]}` + "\n" +
		from + `"op":"retire","remove":["topic:t"]}` + "\n" +
		from + `"op":"here"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		d := newDirectory("me", nil)
		defer d.Close()
		add(t, d, "topic:t")
		for line := range bytes.Lines(data) {
			if r, err := parseReport(line); err == nil {
				d.apply(r)
			}
		}
		require.NotNil(t, d.entries["topic:t"].mine)
		for text, e := range d.entries {
			_, reserved := d.reserved[e]
			require.Equal(t, e.mine == nil && len(e.holders) == 0, reserved)
			for _, m := range e.holders {
				require.Contains(t, m.routes, text)
			}
		}
	})
}
