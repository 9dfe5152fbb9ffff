package gateway

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// checkHost keeps out a web page whose own name resolves to the gateway's
// address. A browser takes such a page for the gateway's origin.
func (g *Gateway) checkHost(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := strings.TrimSuffix(strings.ToLower(hostName(r.Host)), ".")
		if name == "" || isLoopback(name) || slices.ContainsFunc(g.cfg.Hosts, func(listed string) bool {
			suffix, wild := strings.CutPrefix(listed, "*")
			return name == listed || wild && strings.HasSuffix(name, suffix)
		}) {
			next.ServeHTTP(w, r)
			return
		}
		if g.warnings.Allow() {
			g.host.Logger().Warn("refused a request for a name that the gateway's hosts setting does not list", "host", name[:min(len(name), 253)])
		}
		g.reject(w, r, newProblem(http.StatusMisdirectedRequest, "the gateway does not serve this Host: see its hosts setting"))
	})
}

func hostName(address string) string {
	if name, _, err := net.SplitHostPort(address); err == nil {
		return name
	}
	return strings.Trim(address, "[]")
}

func isLoopback(name string) bool {
	if name == "localhost" || strings.HasSuffix(name, ".localhost") {
		return true
	}
	ip, err := netip.ParseAddr(name)
	return err == nil && ip.IsLoopback()
}
