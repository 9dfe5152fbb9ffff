package connect

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// Mask returns URLs, separated by commas, with their credentials hidden.
func Mask(urls string) string {
	if checkServers(urls) != nil {
		// There is no telling where a password ends, so all before the last @ goes.
		return maskOne(urls)
	}
	list := splitURLs(urls)
	for i, u := range list {
		list[i] = maskOne(u)
	}
	return strings.Join(list, ",")
}

func maskOne(u string) string {
	at := strings.LastIndex(u, "@")
	if at < 0 {
		return u
	}
	if scheme, _, ok := strings.Cut(u[:at], "://"); ok && !strings.ContainsAny(scheme, ":@") {
		return scheme + "://****" + u[at:]
	}
	return "****" + u[at:]
}

func splitURLs(urls string) []string {
	var list []string
	for u := range strings.SplitSeq(urls, ",") {
		if u = strings.TrimSpace(u); u != "" {
			list = append(list, u)
		}
	}
	return list
}

func checkServers(urls string) error {
	list := splitURLs(urls)
	if urls != "" && len(list) == 0 {
		return errors.New("url names no server")
	}
	webSockets := 0
	for _, text := range list {
		if _, err := parseURL(text, "nats", "tls", "ws", "wss"); err != nil {
			return fmt.Errorf("url %q: %w", maskOne(urls), err)
		}
		if isWebSocket(text) {
			webSockets++
		}
	}
	if webSockets != 0 && webSockets != len(list) {
		return errors.New("url cannot mix WebSocket servers with others")
	}
	return nil
}

func isWebSocket(u string) bool {
	scheme, _, ok := strings.Cut(strings.ToLower(u), "://")
	return ok && (scheme == "ws" || scheme == "wss")
}

// parseProxy returns nil for no proxy.
func parseProxy(text string) (*url.URL, error) {
	if text == "" {
		return nil, nil
	}
	u, err := parseURL(text, "socks5", "socks5h")
	if err != nil {
		return nil, fmt.Errorf("socks_proxy %q: %w", maskOne(text), err)
	}
	return u, nil
}

// parseURL takes the first scheme as the default. Unlike url.Parse's, its
// errors quote nothing, as the text may hold a password.
func parseURL(text string, schemes ...string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = schemes[0] + "://" + text
	}
	u, err := url.Parse(text)
	switch {
	case err != nil, u.Hostname() == "", u.User == nil && strings.Contains(text, "@"):
		return nil, errors.New("expected scheme://host:port, with any punctuation in credentials percent-encoded")
	case !slices.Contains(schemes, u.Scheme):
		return nil, fmt.Errorf("the scheme must be one of %s", strings.Join(schemes, ", "))
	}
	return u, nil
}
