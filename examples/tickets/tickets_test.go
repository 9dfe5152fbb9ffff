package main

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/patchbaytest"
)

const patience = time.Minute

// TestMain lets the test's binary stand in for the program.
func TestMain(m *testing.M) {
	if os.Getenv("TICKETS_DATA") != "" && !strings.HasPrefix(os.Args[1], "-") {
		main()
		return
	}
	os.Exit(m.Run())
}

// site is the program, running from the committed config file.
type site struct {
	*testing.T
	url, nats, log string
	env            []string
}

func newSite(t *testing.T) *site {
	data, web, nats := t.TempDir(), patchbaytest.Port(t), patchbaytest.Port(t)
	return &site{t, fmt.Sprint("http://127.0.0.1:", web), fmt.Sprint("nats://127.0.0.1:", nats), filepath.Join(data, "log"), []string{
		"HOME=" + data, "TICKETS_DATA=" + data, fmt.Sprint("HTTP_PORT=", web), fmt.Sprint("PORT=", nats),
	}}
}

// run starts the program, and returns what signals it and waits for its end.
func (s *site) run(env ...string) (stop func(os.Signal) error) {
	log, err := os.Create(s.log)
	require.NoError(s, err)
	cmd := exec.CommandContext(s.Context(), os.Args[0], "run", "--config", "tickets.yaml")
	cmd.Env, cmd.Stderr = slices.Concat(env, s.env), log
	require.NoError(s, cmd.Start())
	s.Cleanup(func() {
		_ = cmd.Wait() // stop may have waited already
		s.Log(s.logged())
		assert.NoError(s, log.Close())
	})
	s.eventually(func() bool {
		resp, err := http.Get(s.url + "/openapi.json")
		return err == nil && resp.Body.Close() == nil
	})
	return func(signal os.Signal) error {
		require.NoError(s, cmd.Process.Signal(signal))
		return cmd.Wait()
	}
}

func (s *site) logged() string {
	text, _ := os.ReadFile(s.log) // it is empty until the program starts
	return string(text)
}

func (s *site) command(args ...string) string {
	var log bytes.Buffer
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env, cmd.Stderr = s.env, &log
	out, err := cmd.Output()
	assert.NoError(s, err, log.String())
	return strings.TrimSpace(string(out))
}

func (s *site) eventually(holds func() bool) {
	s.Helper()
	require.Eventually(s, holds, patience, 20*time.Millisecond)
}

type user struct {
	*site
	token string
}

func (s *site) user(tenant string, nameAndScopes ...string) user {
	return user{s, s.command(append([]string{"token", "--config", "tickets.yaml", "--claim", "tenant=" + tenant}, nameAndScopes...)...)}
}

// open sends a request, given as in "GET /path", with pairs of a header's name and value.
func (u user) open(request, body string, headers ...string) *http.Response {
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequest(method, u.url+path, strings.NewReader(body))
	require.NoError(u, err)
	req.Header, req.Close = http.Header{"Authorization": {"Bearer " + u.token}, "Content-Type": {"application/json"}}, true
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := (&http.Client{Timeout: patience}).Do(req)
	require.NoError(u, err)
	return resp
}

func (u user) do(status int, request, body string, headers ...string) ([]byte, http.Header) {
	u.Helper()
	resp := u.open(request, body, headers...)
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	require.NoError(u, err)
	require.Equal(u, status, resp.StatusCode, "%s: %.300s", request, reply)
	return reply, resp.Header
}

func (u user) ticket(status int, request, body string, headers ...string) (t Ticket) {
	u.Helper()
	reply, _ := u.do(status, request, body, headers...)
	require.NoError(u, json.Unmarshal(reply, &t))
	return t
}

// follow opens the show's feed, and returns what reads its next event.
func (u user) follow(headers ...string) func() (id, change string) {
	resp := u.open("GET /shows/hamlet/feed", "", headers...) //nolint:bodyclose // when the test ends
	u.Cleanup(func() { resp.Body.Close() })
	require.Equal(u, http.StatusOK, resp.StatusCode)
	lines := bufio.NewScanner(resp.Body)
	return func() (id, change string) {
		for lines.Scan() {
			switch field, value, _ := strings.Cut(lines.Text(), ": "); {
			case field == "id":
				id = value
			case field == "data":
				var t Ticket
				require.NoError(u, json.Unmarshal([]byte(value), &t))
				change = fmt.Sprint(t.Tenant, " ", t.Seat, " ", t.State)
			case field == "" && change != "":
				return id, change
			}
		}
		require.FailNow(u, "the feed has ended", lines.Err())
		return "", ""
	}
}

func TestTickets(t *testing.T) {
	s := newSite(t)
	stop := s.run()
	alice, bob, carol := s.user("acme", "alice", "admin"), s.user("acme", "bob"), s.user("globe", "carol", "admin")
	const price, holds = "/shows/hamlet/price", "POST /shows/hamlet/holds"

	// Each tenant has its prices, and only acme reaches its special case.
	bob.do(403, "PUT "+price, `{"cents":1}`)
	bob.do(404, "GET "+price, "")
	alice.do(200, "PUT "+price, `{"cents":5000}`)
	carol.do(200, "PUT "+price, `{"cents":5000}`)
	assert.Equal(t, 4500, bob.ticket(200, "GET "+price, "").Cents)
	assert.Equal(t, 5000, carol.ticket(200, "GET "+price, "").Cents)
	carol.do(403, "GET "+price+"?tenant=acme", "")
	alice.do(200, "PUT "+price, `{"cents":6000}`)
	s.eventually(func() bool { return bob.ticket(200, "GET "+price, "").Cents == 5400 })

	// A retry gets the same ticket, and nobody else gets the seat.
	next := bob.follow()
	carol.do(201, holds, `{"seat":12}`)
	first := alice.ticket(201, holds, `{"seat":12}`, "Idempotency-Key", "k")
	_, header := alice.do(201, holds, `{"seat":12}`, "Idempotency-Key", "k")
	assert.Equal(t, "/tickets/"+first.ID, header.Get("Location"))
	alice.do(422, holds, `{"seat":13}`, "Idempotency-Key", "k")
	bob.do(409, holds, `{"seat":12}`, "Idempotency-Key", "k")
	bob.do(404, "POST /tickets/"+first.ID+"/confirm", "")
	s.eventually(func() bool { return strings.Contains(s.command("streams", "timers", "--server", s.nats), first.ID) })
	assert.Equal(t, sold, alice.ticket(200, "POST /tickets/"+first.ID+"/confirm", "").State)
	seen, change := next()
	assert.Equal(t, "acme 12 held", change)
	s.eventually(func() bool { return len(alice.ticket(200, "GET /tickets/"+first.ID, "").History) == 2 })
	timers := s.command("streams", "timers", "--server", s.nats)
	assert.NotContains(t, timers, first.ID)
	assert.Contains(t, timers, "sales-report")

	// A poster is larger than any message.
	poster := make([]byte, 3<<20)
	_, _ = rand.Read(poster)
	stored, _ := alice.do(200, "PUT /shows/hamlet/poster", string(poster), "Content-Type", "application/pdf")
	assert.JSONEq(t, fmt.Sprintf(`{"bytes":%d}`, len(poster)), string(stored))
	download, header := bob.do(200, "GET /shows/hamlet/poster", "")
	assert.True(t, bytes.Equal(poster, download))
	assert.Equal(t, "application/pdf", header.Get("Content-Type"))
	carol.do(404, "GET /shows/hamlet/poster", "")
	document, _ := bob.do(200, "GET /openapi.json", "")
	assert.Contains(t, string(document), "Holds a seat until")

	// After a crash the key still holds, and the feed goes on where its viewer was.
	require.Error(t, stop(syscall.SIGKILL))
	stop = s.run("HOLD=100ms", "REPORT=@every 1s")
	assert.Equal(t, first, alice.ticket(201, holds, `{"seat":12}`, "Idempotency-Key", "k"))
	late := bob.ticket(201, holds, `{"seat":13}`)
	next = bob.follow("Last-Event-ID", seen)
	for _, want := range []string{"acme 12 sold", "acme 13 held", "acme 13 expired"} {
		_, change = next()
		assert.Equal(t, want, change)
	}
	bob.do(410, "POST /tickets/"+late.ID+"/confirm", "")
	alice.do(201, holds, `{"seat":13}`)
	assert.Equal(t, []string{held, sold}, alice.ticket(200, "GET /tickets/"+first.ID, "").History)
	s.eventually(func() bool { return strings.Contains(s.logged(), "seats=1 cents=5400") })
	assert.NoError(t, stop(syscall.SIGTERM))
}

func TestTheOutboxPrintsItsTables(t *testing.T) {
	assert.Contains(t, newSite(t).command("outbox", "schema", "--config", "tickets.yaml"), "CREATE TABLE IF NOT EXISTS patchbay_outbox")
}
