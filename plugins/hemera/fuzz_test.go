package hemera

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Whatever arrives, the reply to it and a nested call are envelopes that Node can take.
func FuzzRequest(f *testing.F) {
	f.Add([]byte(`{"pattern":{"topic":"t"},"meta":{"a":"b","n":[1],"z":null,"patchbayDepth":3},"delegate":{"d":1},"trace":{"traceId":"T"},"request":{}}`))
	f.Add([]byte(`{"pattern":{},"meta":{"hemera-json":"[\"a\"]","a":"{"},"trace":"s"}`))
	f.Add([]byte(`null`))
	f.Fuzz(func(t *testing.T, data []byte) {
		env, failure := readEnvelope(data)
		var parts struct{ Pattern, Meta, Delegate, Trace, Request object }
		require.NoError(t, json.Unmarshal(encode(reply{Meta: env.Meta, Trace: env.Trace, Request: env.Request}), &parts))
		require.True(t, parts.Meta != nil && parts.Trace != nil && parts.Request != nil)
		if failure != nil {
			return
		}
		d := driver.Message{Topic: "t", Pattern: "topic:t", Body: env.Pattern}
		readContext(&env, &d)
		if nested, err := writeEnvelope(&d); err == nil {
			require.NoError(t, json.Unmarshal(nested, &parts))
			require.JSONEq(t, `"t"`, string(parts.Pattern["topic"]))
		}
	})
}

func FuzzReply(f *testing.F) {
	f.Add([]byte(`{"result":3,"error":null}`))
	f.Add([]byte(`{"error":{"name":"PatternNotFound","code":"E","details":[1],"hops":[{"app":"a"},{"service":"b"}]}}`))
	f.Add([]byte(`{"error":"text"}`))
	host, err := core.New(core.Config{})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, data []byte) {
		result, err := readReply(data)
		if err == nil {
			require.NotEmpty(t, result)
			return
		}
		e := core.AsError(err)
		require.NotEmpty(t, e.Name)
		var passedOn struct{ Name string }
		require.NoError(t, json.Unmarshal((&Bridge{host: host}).writeError(e, err, "t"), &passedOn))
	})
}
