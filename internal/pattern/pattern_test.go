package pattern

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseGivesCanonicalText(t *testing.T) {
	for text, want := range map[string]string{
		"  cmd : add , topic : math  ":   "topic:math,cmd:add",
		"topic:t,zip:007":                "topic:t,zip:007",
		`topic:t,a:1.0,b:"1",c:1e3,d:-0`: `topic:t,a:1,b:"1",c:1000,d:0`,
		`topic:t,a:0.250,b:25e-3`:        `topic:t,a:0.25,b:0.025`,
		`topic:t,"a:b":"x,y",c:"true"`:   `topic:t,"a:b":"x,y",c:"true"`,
		`topic:t,path:/^a\/b,c$/`:        `topic:t,path:/^a\/b,c$/`,
		"topic:a.*.>,url:http://x":       "topic:a.*.>,url:http://x",
		"topic:t,n:9007199254740993":     "topic:t,n:9007199254740993",
	} {
		p, err := Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, p.String())
	}
}

func TestParseNamesTheFault(t *testing.T) {
	for text, want := range map[string]string{
		"":                                   "no topic",
		"cmd:add":                            "no topic",
		"topic:t,":                           "key:value",
		"topic:t,a":                          "key:value",
		"topic:t,a:":                         "empty",
		"topic:t,a:null":                     "null",
		"topic:t,a:[1]":                      "arrays",
		"topic:t,a:1,A:2":                    "repeated",
		"topic:t,pubsub$:true":               "$",
		"topic:t,a:/(/":                      "missing closing",
		"topic:t,a:/usr/bin":                 "double quotes",
		"topic:a b":                          "white space",
		"topic:a..b":                         "empty part",
		"topic:a.>.b":                        "must end",
		"topic:/a/":                          "must be text",
		"topic:_PB.call":                     "reserved",
		`{"topic":"t"}`:                      "braces",
		"topic:" + strings.Repeat("a", 2000): "limit is 1024",
		"topic:" + strings.Repeat("a", 9000): "limit is 8192",
	} {
		_, err := Parse(text)
		assert.ErrorContains(t, err, want, text)
	}
	for _, text := range []string{"topic:a.*", "topic:t,a:/x/"} {
		_, err := ParseAct(text)
		assert.Error(t, err, text)
	}
}

func TestOverlay(t *testing.T) {
	p, err := ParseAct("topic:t,cmd:a")
	require.NoError(t, err)
	for payload, want := range map[string]string{
		``:                      `{"cmd":"a"}`,
		`{"topic":"u"}`:         `{"cmd":"a","topic":"u"}`,
		`null`:                  `{"cmd":"a"}`,
		`  { "x" : [1] }  `:     `{"cmd":"a","x" : [1]}`,
		`{"Cmd":"","cmd":"a"}`:  `{"cmd":"a"}`,
		`{"topic":null,"n":0}`:  `{"cmd":"a","n":0}`,
		`{"x":{"cmd":"other"}}`: `{"cmd":"a","x":{"cmd":"other"}}`,
	} {
		body, err := p.Overlay([]byte(payload), nil)
		require.NoError(t, err, payload)
		assert.Equal(t, want, string(body))
	}
	for _, payload := range []string{`{"cmd":"b"}`, `{"CMD":"b"}`, `{"\u0063md":1}`, `[1]`, `{"x":}`} {
		_, err := p.Overlay([]byte(payload), nil)
		assert.Error(t, err, payload)
	}
}

func TestShapeSeesEmbeddedAndCustomKeys(t *testing.T) {
	type inner struct {
		Verb string `json:"cmd"`
	}
	type outer struct {
		*inner
		A int
	}
	shape := ShapeOf(reflect.TypeFor[*outer]())
	assert.True(t, shape.has("cmd") && shape.has("a"))
	assert.False(t, shape.has("topic"))
	assert.Nil(t, ShapeOf(reflect.TypeFor[map[string]int]()))
	assert.Nil(t, ShapeOf(reflect.TypeFor[struct{ json.RawMessage }]()))
}

func TestMeet(t *testing.T) {
	for pair, want := range map[[2]string]string{
		{"a.*.c", "a.b.*"}: "a.b.c", {"a.>", "*.b.*"}: "a.b._", {"a", "a"}: "a", {"a.>", "a.>"}: "a._",
		{"a.>", "a"}: "", {"a.*", "b.*"}: "", {"a.*", "a.*.c"}: "",
	} {
		got, ok := Meet(pair[0], pair[1])
		if assert.Equal(t, want != "", ok, pair) && ok {
			assert.Equal(t, want, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"topic:t,cmd:add", `topic:"a","b c":/x\//,n:1e3`, "topic:a.>,z:007,s:\"\\u00e9\""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse(text)
		if err != nil {
			return
		}
		again, err := Parse(p.String())
		require.NoError(t, err)
		require.Equal(t, p.String(), again.String())
		require.Equal(t, p.opening, again.opening)
		require.True(t, json.Valid(append(bytes.TrimSuffix(p.opening, []byte(",")), '}')))
	})
}

func FuzzScan(f *testing.F) {
	for _, seed := range []string{`{"a":[1,-2.5e+3,{"b":null}],"\u00e9":"long text é with \n escapes"}`, `{"a":01}`, `{,}`, `{"a":1,}`, `{"a":-}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got := map[string]json.RawMessage{}
		m := members{data: data}
		for m.next() {
			got[unquote(m.key)] = m.value
			valueOf(m.value)
		}
		var want map[string]json.RawMessage
		if json.Unmarshal(data, &want) == nil && want != nil {
			require.NoError(t, m.err)
			require.Equal(t, want, got)
		} else if skipSpace(data, 0) < len(data) {
			require.Error(t, m.err)
		}
	})
}
