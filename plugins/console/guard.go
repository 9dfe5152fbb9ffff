package console

import (
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// policy lets the page load only its own files, and makes the browser refuse any text as markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback() || strings.EqualFold(host, "localhost")
}

// guard admits only requests from the console's own page, and takes the token off their path.
// The token is not a cookie, because a browser sends those to every port of a host.
func (c *Console) guard(next http.Handler) http.Handler {
	next = http.StripPrefix("/"+c.token, next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for key, value := range map[string]string{
			"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin",
			"Cache-Control": "no-store", "Cross-Origin-Resource-Policy": "same-origin", "Cross-Origin-Opener-Policy": "same-origin",
		} {
			w.Header().Set(key, value)
		}
		token, _, hasSlash := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		switch origin := r.Header.Get("Origin"); {
		// Any other name could be a stranger's that resolves to this machine. The port can differ behind a tunnel.
		case !isLoopback((&url.URL{Host: r.Host}).Hostname()):
			refuse(w, http.StatusForbidden, "The console answers only to localhost and loopback addresses.")
		case origin != "" && origin != "http://"+r.Host:
			refuse(w, http.StatusForbidden, "The console answers only to its own page.")
		case subtle.ConstantTimeCompare([]byte(token), []byte(c.token)) != 1:
			refuse(w, http.StatusUnauthorized, "This address lacks the console's token. Open the whole address that it printed when it started.")
		case !hasSlash:
			http.Redirect(w, r, "/"+c.token+"/", http.StatusFound)
		default:
			next.ServeHTTP(w, r)
		}
	})
}
