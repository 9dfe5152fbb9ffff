package sysclient_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/sysclient"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const (
	wait     = 45 * time.Second
	accounts = `
		system_account: SYS
		accounts {
			SYS { users: [{user: sys, password: secret}, {user: deaf, password: secret, permissions: {publish: {deny: "$SYS.>"}}}] }
			APP {
				jetstream: enabled
				users: [{user: app, password: secret, permissions: {publish: {deny: "no"}, subscribe: {allow: ">"}}}]
				mappings: {"old": "new"}
				exports: [{service: "help"}, {stream: "news", accounts: [IDLE]}]
			}
			IDLE { jetstream: enabled, imports: [{service: {account: APP, subject: "help"}}] }
		}
	`
)

func as(user string) nats.Option { return nats.UserInfo(user, "secret") }

func newServer(t *testing.T, config string) *patchbaytest.Server {
	return patchbaytest.NewServer(t, patchbaytest.Config(accounts+config))
}

// newClient waits so long for silent servers that a query which ends has not waited for any.
func newClient(t *testing.T, s *patchbaytest.Server, user string) *sysclient.Client {
	return sysclient.NewClient(s.Connect(t, as(user)), time.Hour)
}

// awaitServers returns once n servers answer the queries sent to s. Their routes are up before their subscriptions have spread.
func awaitServers(t *testing.T, s *patchbaytest.Server, n int) {
	t.Helper()
	quick := sysclient.NewClient(s.Connect(t, as("sys")), time.Second)
	eventually(t, func() bool {
		replies, err := quick.Varz(t.Context(), sysclient.Filter{})
		return err == nil && len(replies) == n
	})
}

func names[T any](replies []sysclient.Reply[T]) (names []string) {
	for _, r := range replies {
		names = append(names, r.Server.Name)
	}
	return names
}

func eventually(t *testing.T, condition func() bool, why ...any) {
	t.Helper()
	require.Eventually(t, condition, wait, 10*time.Millisecond, why...)
}

// leafOf links both accounts of a server to a hub, so that the system account sees it.
func leafOf(address string) string {
	return fmt.Sprintf(`leafnodes { remotes: [
		{account: SYS, url: "nats://sys:secret@%[1]s"}, {account: APP, url: "nats://app:secret@%[1]s"}] }`, address)
}

const hub = `
	leafnodes { listen: "127.0.0.1:-1", no_advertise: true }
`

func leafAddress(t *testing.T, s *patchbaytest.Server) string {
	v, err := s.Varz(nil)
	require.NoError(t, err)
	return fmt.Sprint("127.0.0.1:", v.LeafNode.Port)
}
