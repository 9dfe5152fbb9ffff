package auth

import (
	"encoding/json"
	"slices"
	"strings"
)

const logoutEvent = "http://schemas.openid.net/event/backchannel-logout"

// tokenKind is what an issuer made a token for. Issuers sign all kinds with
// the same keys, and often for the same audience.
type tokenKind int

const (
	accessToken tokenKind = iota
	idToken
	otherToken // for logging out, refreshing or reporting a security event
)

// kindOf judges a token by the typ of its header and by its claims. A token
// that nothing marks as another kind is an access token.
func kindOf(headerType string, claims claimSet) tokenKind {
	headerType = strings.TrimPrefix(strings.ToLower(headerType), "application/")
	cognito, keycloak := claims.text("token_use"), strings.ToLower(claims.text("typ"))
	var events claimSet
	_ = json.Unmarshal(claims["events"], &events) // any other value counts as absent
	has := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return claims[name] != nil })
	}
	switch {
	case headerType == "logout+jwt", headerType == "secevent+jwt", events[logoutEvent] != nil,
		keycloak == "logout", keycloak == "refresh", keycloak == "offline", cognito == "refresh":
		return otherToken
	case headerType == "id_token+jwt", cognito == "id", keycloak == "id":
		return idToken
	case headerType == "at+jwt", cognito == "access", keycloak == "bearer", has("scope", "scp"):
		return accessToken
	case has("at_hash", "c_hash", "nonce"): // OpenID Connect defines these for ID tokens
		return idToken
	}
	return accessToken
}
