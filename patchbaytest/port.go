package patchbaytest

import (
	"math/rand/v2"
	"net"
	"testing"
)

// Port returns a free TCP port on loopback. Until the test ends it is not handed
// out again, in this process or another, so a server can start late or restart on it.
func Port(t testing.TB) int {
	t.Helper()
	var port int
	waitFor(t, "a free port", func() bool {
		// Below the range that the system gives to outgoing connections and to port 0.
		port = 10000 + rand.IntN(22000)
		return reserve(t, loopback(port))
	})
	return port
}

// reserve holds the UDP port of the same number, which every process can see
// and which leaves the TCP port to its user.
func reserve(t testing.TB, address string) bool {
	claim, err := net.ListenPacket("udp", address)
	if err != nil {
		return false
	}
	t.Cleanup(func() { _ = claim.Close() })
	probe, err := net.Listen("tcp", address)
	return err == nil && probe.Close() == nil
}
