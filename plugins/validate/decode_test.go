package validate

import (
	"bytes"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"
)

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{`{"a":[1,{"b":null}],"c":"\u00e9"}`, `{"a":1,"a":2}`, `[1e401,[],{}]`, `{"A":{"a":0.5}}`, `nope`} {
		f.Add([]byte(seed))
	}
	c, err := compileText([]byte(`{"properties":{"a":{"$ref":"#"}},"items":{"$ref":"#"},"multipleOf":2,"uniqueItems":true}`))
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, body []byte) {
		if value, problems := decode(body); len(problems) == 0 {
			want, err := jsonschema.UnmarshalJSON(bytes.NewReader(body))
			require.NoError(t, err)
			require.Equal(t, want, value)
		}
		for _, p := range c.check(body, patternFields{}, "") {
			require.NotEmpty(t, p.Reason)
		}
	})
}
