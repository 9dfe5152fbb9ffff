package settings

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	validator "github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
)

type common struct {
	Label string `json:"label" doc:"A label."`
}

type Extra struct {
	Note string `json:"note"`
}

type rule struct {
	Port  uint16 `json:"port" reload:"restart"`
	Rules []rule `json:"rules"`
}

type sample struct {
	common
	*Extra
	Wait     time.Duration   `json:"wait" default:"30s"`
	Since    time.Time       `json:"since"`
	Size     core.Size       `json:"size"`
	Password core.Secret     `json:"password" reload:"restart"`
	Dir      core.Path       `json:"dir"`
	Address  netip.Addr      `json:"address"`
	Count    int             `json:"count" default:"one for each CPU"`
	Ratio    float64         `json:"ratio"`
	On       *bool           `json:"on"`
	Rule     *rule           `json:"rule"`
	Rules    []rule          `json:"rules"`
	Named    map[string]rule `json:"named"`
	Raw      json.RawMessage `json:"raw"`
	Any      any             `json:"any"`
	Hook     func()          `json:"-"`
}

func read(text string, into *sample) error {
	f, err := Parse("conf/a.yaml", []byte(text))
	if err != nil {
		return err
	}
	f.Decode(into)
	return f.Err()
}

const full = `label: 007
note: no
wait: 90s
since: 2026-03-01
size: 10MB
password: "p$$w $SYS $${x}"
dir: data/x
address: 10.0.0.1
count: 010
ratio: 0.5
on: false
rule: &base {port: 1}
rules:
  - <<: *base
  - port: 2
named: {a: {port: 3}}
raw: {type: object, max: 9007199254740993, zip: 007}
any: [1, true, text, null]
`

func TestEveryKindOfField(t *testing.T) {
	dir, err := filepath.Abs("conf/data/x")
	require.NoError(t, err)
	want := sample{
		common: common{"007"}, Extra: &Extra{"no"}, Wait: 90 * time.Second, Since: time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC),
		Size: 10_000_000, Password: "p$$w $SYS ${x}", Dir: core.Path(dir), Address: netip.MustParseAddr("10.0.0.1"),
		Count: 10, Ratio: 0.5, On: new(false), Rule: &rule{Port: 1}, Rules: []rule{{Port: 1}, {Port: 2}},
		Named: map[string]rule{"a": {Port: 3}}, Raw: json.RawMessage(`{"max":9007199254740993,"type":"object","zip":"007"}`),
		Any: []any{1, true, "text", nil},
	}
	for name, text := range map[string]string{
		"plain": full, "windows": "\ufeff" + strings.ReplaceAll(full, "\n", "\r\n"),
		"empty lines": strings.ReplaceAll(full, "\n", "\n\n"), "markers": "---\n" + full + "---\n",
	} {
		var got sample
		require.NoError(t, read(text, &got), name)
		assert.Equal(t, want, got, name)
	}
}

func TestJSON(t *testing.T) {
	var got sample
	require.NoError(t, read("{\n\t\"label\":\"a\\/b \\u00e9 \\ud83d\\ude00 \\\\ud83d\",\n\t\"size\":512,\"count\":10.0,\"rule\":null\n}", &got))
	assert.Equal(t, sample{common: common{`a/b é 😀 \ud83d`}, Size: 512, Count: 10}, got)
}

func TestBareKeyTurnsASectionOn(t *testing.T) {
	var got sample
	require.NoError(t, read("rule:\non:\nwait:\n", &got))
	assert.Equal(t, sample{Rule: &rule{}}, got)
}

func TestVariablesStayText(t *testing.T) {
	t.Setenv("HOSTILE", "x\ncount: 9 # ${OTHER}")
	t.Setenv("N", "42")
	t.Setenv("EMPTY", "")
	var got sample
	require.NoError(t, read("label: ${HOSTILE}\nratio: ${N}\nany: ${N}\nnote: a${EMPTY}${EMPTY:-b}${UNSET:-${N}}${N:-${UNSET}}}\nwait: ${UNSET:-2s}", &got))
	assert.Equal(t, sample{common: common{"x\ncount: 9 # ${OTHER}"}, Extra: &Extra{"ab4242}"}, Ratio: 42, Any: "42", Wait: 2 * time.Second}, got)
}

func TestAllProblemsAtOnce(t *testing.T) {
	t.Setenv("SECRET", "hunter2")
	err := read(`lable: x
wait: 30
size: big
count: ${SECRET}
dir: ${UNSET}
rules:
  - prot: 1
  - port: 70000
rule: hunter2
wait: 1s
note: ${oops
password: !hunter2
hook: x
`, &sample{})
	require.Error(t, err)
	lines := strings.Split(err.Error(), "\n")
	require.Len(t, lines, 12)
	assert.Equal(t, []string{
		`conf/a.yaml:1: unknown key "lable"; did you mean "label"?`,
		`conf/a.yaml:2: wait: "30" is not a duration, such as 500ms, 30s or 24h`,
		`conf/a.yaml:3: size: "big" is not a size, such as 10MB`,
		`conf/a.yaml:4: count: what ${SECRET} expands to is not a valid integer`,
		`conf/a.yaml:5: dir: the variable UNSET is not set`,
		`conf/a.yaml:7: rules.0: unknown key "prot"; did you mean "port"?`,
		`conf/a.yaml:8: rules.1.port: "70000" is not in the range of uint16`,
		`conf/a.yaml:9: rule: expected keys and values, found a single value`,
		`conf/a.yaml:10: the key "wait" is already on line 2`,
	}, lines[:9])
	assert.Contains(t, lines[11], `unknown key "hook"`)
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestRefusedFiles(t *testing.T) {
	bomb := "any:\n  - &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		bomb += fmt.Sprintf("  - &a%d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for text, want := range map[string]string{
		"label: a\n---\nlabel: b":         "a.yaml:2: a config file holds one document",
		"label: a\n\tcount: 1":            "a.yaml:2: found a tab",
		"rule:\n\tname: a":                "line 2 has a tab",
		"count: 1\nlabel:\u00a0a\nany: 1": "line 2 has a tab or a no-break space",
		"password: *hunter2":              "put it in quotes",
		"{password:hunter2}":              `unknown key "password:…": write a colon and a space`,
		"{password: a,hunter2}":           "a value that holds a comma in quotes",
		"# nothing\n":                     "a.yaml is empty",
		"count: 1.5":                      "not a whole number",
		"- a":                             "expected keys and values, found a list",
		"any: &a [*a]":                    "with its aliases expanded",
		"rule: &a {<<: *a}":               "with its aliases expanded",
		bomb:                              "with its aliases expanded",
	} {
		err := read(text, &sample{})
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	big := filepath.Join(t.TempDir(), "big.yaml")
	require.NoError(t, os.WriteFile(big, make([]byte, MaxSize+1), 0o600))
	_, err := Contents(big)
	require.ErrorContains(t, err, "at most 4 MiB")
}

func TestSettingsInCodeAreNotWritten(t *testing.T) {
	code := func() sample {
		return sample{Extra: &Extra{"code"}, Count: 7, Rule: &rule{Port: 9}, Rules: []rule{{Port: 9}}, Named: map[string]rule{"z": {}}, Raw: []byte("[1,2,3]")}
	}
	shared := code()
	got := shared
	require.NoError(t, read("note: file\nrule: {rules: []}\nrules: [{port: 1}]\nnamed: {a: }\nraw: 4", &got))
	assert.Equal(t, code(), shared)
	assert.Equal(t, sample{
		Extra: &Extra{"file"}, Count: 7, Rule: &rule{9, []rule{}}, Rules: []rule{{Port: 1}}, Named: map[string]rule{"a": {}}, Raw: []byte("4"),
	}, got)
}

func TestPlainMasksAndReadsBack(t *testing.T) {
	var first, second sample
	require.NoError(t, read(full, &first))
	first.Raw, first.Label = nil, "nats://bob:hunter2@a,nats://b"
	data, err := json.Marshal(Plain(&first))
	require.NoError(t, err)
	require.NoError(t, read(string(data), &second))
	first.Password, first.Label = "****", "nats://****@a,nats://b"
	assert.Equal(t, first, second)
}

func TestURLsWithoutASchemeAreMasked(t *testing.T) {
	config := &struct{ Own connect.Config }{connect.Config{URL: "a:1,sys:hunter2@b:2", SocksProxy: "bob:hunter2@c:3"}}
	assert.Equal(t, map[string]any{"own": map[string]any{"url": "a:1,****@b:2", "socks_proxy": "****@c:3"}}, Plain(config))
	assert.NotContains(t, fmt.Sprint(Describe(config)), "hunter2")
}

func TestAReportFindsItsLineAndNamesItsSectionOnce(t *testing.T) {
	f, err := Parse("a.yaml", []byte("rule:\n  port: 1"))
	require.NoError(t, err)
	f.Decode(&sample{})
	f.Report("rule", errors.New("rule: port is taken"))
	require.EqualError(t, f.Err(), "a.yaml:2: rule: port is taken")
}

func TestNeedRestart(t *testing.T) {
	a := sample{Password: "a", Hook: func() {}, Rules: []rule{{Port: 1}}}
	b := sample{Password: "b", Hook: func() {}, Count: 1, Rules: []rule{{Port: 1}, {Port: 2}}, Rule: &rule{}, Named: map[string]rule{"x": {Port: 1}}}
	assert.Empty(t, NeedRestart("p", &a, &a, true))
	assert.Equal(t, []string{"p.named.x.port", "p.password", "p.rules.1.port"}, NeedRestart("p", &a, &b, false))
	assert.Equal(t, []string{"p.count", "p.named.x.port", "p.password", "p.rule", "p.rules.1.port"}, NeedRestart("p", &a, &b, true))
}

func TestDescribe(t *testing.T) {
	list := Describe(&sample{Password: "hunter2"})
	assert.Subset(t, list, []Setting{
		{Key: "label", Type: "text", Doc: "A label."},
		{Key: "wait", Type: "duration", Default: "30s"},
		{Key: "password", Type: "secret", Default: "****", Restart: true},
		{Key: "rules", Type: "list of section"},
		{Key: "named.*.port", Type: "integer", Restart: true},
	})
}

func TestSchemaAgreesWithTheDecoder(t *testing.T) {
	t.Setenv("N", "1")
	compiler := validator.NewCompiler()
	require.NoError(t, compiler.AddResource("config.json", viaJSON(Schema(&sample{}))))
	schema, err := compiler.Compile("config.json")
	require.NoError(t, err)
	for text, valid := range map[string]bool{
		`{"wait":"1m30s","size":"1MB","count":"${N}","rule":null,"rules":[{"port":1}],"raw":{"a":1},"label":7}`: true,
		`{"wait":0}`: true, `{"wait":30}`: false, `{"wait":"soon"}`: false, `{"count":"many"}`: false,
		`{"lable":"x"}`: false, `{"named":{"a":{"prot":1}}}`: false, `{"rules":{}}`: false,
	} {
		assert.Equal(t, valid, schema.Validate(viaJSON(json.RawMessage(text))) == nil, text)
		assert.Equal(t, valid, read(text, &sample{}) == nil, text)
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{full, `{"any":{"a":[1e400,.inf]}}`, "label: ${A:-${B:-c}}", "? [a]\n: b", "raw: !!int x", `{"label":"\ud83d\ude00"}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var got sample
		if err := read(text, &got); err != nil {
			require.True(t, strings.HasPrefix(err.Error(), "conf/a.yaml"), err)
			return
		}
		Plain(&got)
	})
}

func TestACommentInJSONIsNamed(t *testing.T) {
	for text, line := range map[string]int{
		"// settings\n{\"name\": \"a\"}":                       1,
		"\ufeff{\n\"name\": \"a//b\", // who\n\"count\": 1\n}": 2,
		"{\n\n/* two\nlines */ \"name\": \"a\",}":              3,
	} {
		_, err := Parse("a.json", []byte(text))
		require.ErrorContains(t, err, fmt.Sprintf("a.json:%d: JSON has no comments", line))
	}
	for _, text := range []string{`{"name": "a // b /* c */"}`, "{name: nats://a}", "name: //a/*/b/*/c"} {
		_, err := Parse("a.json", []byte(text))
		require.NoError(t, err, text)
	}
}

func TestADateInAnotherFormIsNamed(t *testing.T) {
	for _, text := range []string{"01/02/2026", "2026-03-01 12:00:00", "1 March 2026", "2026-02-30", "1772366400"} {
		f, err := Parse("a.yaml", []byte("since: "+text))
		require.NoError(t, err)
		f.Decode(&struct{ Since time.Time }{})
		require.ErrorContains(t, f.Err(), fmt.Sprintf("a.yaml:1: since: %q is not a date as year-month-day", text))
	}
}
