package natscontext

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"", "{", "[]", `{"url": "a", "tls_first": true, "nsc": null}`, `{"token": 1}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if c, err := parse(data); err == nil {
			assert.NotNil(t, c)
			assert.True(t, json.Valid(data))
		}
	})
}
