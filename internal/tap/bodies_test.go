package tap

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/tap/traffic"
)

func TestSecretsAreMasked(t *testing.T) {
	for text, want := range map[string]string{
		`{"a":1,"b":"token"}`:                        `{"a":1,"b":"token"}`,
		`{"accessToken" : "x\",y","a":1}`:            `{"accessToken" : "***","a":1}`,
		`{"credentials":{"a":["}",2]},"b":2}`:        `{"credentials":"***","b":2}`,
		`[{"API_KEY":12},{"password":"cut sho`:       `[{"API_KEY":"***"},{"password":"***"`,
		`"eyJhbGciOiJIUzI1NiJ9.eyJhIjoxfQ.c2ln"`:     `"***"`,
		`{"header":"Bearer 0123456789abcdef","a":1}`: `{"header":"***","a":1}`,
	} {
		assert.Equal(t, want, mask(text))
	}
}

func TestATokenIsMaskedAcrossTheCut(t *testing.T) {
	const token = "QQQQQQQQQQQQQQQQ"
	for _, m := range []driver.Message{{Meta: "authorization=Bearer+" + token}, {Header: nats.Header{"Authorization": {token}}}} {
		m.Body = []byte(token + strings.Repeat("x", maxBody-len(token)-8) + token)
		var call traffic.Call
		copyBodies(&call, &driver.Call{Message: m})
		assert.True(t, call.Cut)
		assert.Len(t, call.Request, maxBody)
		assert.NotContains(t, call.Request, "Q")
	}
}
