package codec_test

import (
	"encoding/json"
	"math"
	"math/rand"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"testing/quick"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/codec"
)

type Base struct {
	ID     int64  `json:"id"`
	Hidden string `json:"name"`
}

type Extra struct{ Note string }

type shout string

func (s shout) MarshalJSON() ([]byte, error) { return json.Marshal([]string{string(s)}) }
func (s *shout) UnmarshalJSON(b []byte) error {
	var parts []string
	err := json.Unmarshal(b, &parts)
	*s = shout(strings.Join(parts, ""))
	return err
}

type sample struct {
	Base
	*Extra
	Name    string            `json:"name"`
	Big     uint64            `json:"big,string"`
	Small   int8              `json:"small,omitempty"`
	Ratio   float64           `json:"ratio"`
	Single  float32           `json:"single,omitzero"`
	Flag    *bool             `json:"flag"`
	Bytes   []byte            `json:"bytes"`
	Pair    [2]int            `json:"pair"`
	Counts  map[int]string    `json:"counts,omitempty"`
	Tags    map[string][]Base `json:"tags"`
	Custom  shout             `json:"custom"`
	Skipped string            `json:"-"`
}

type open struct {
	sample
	Any  any             `json:"any"`
	Raw  json.RawMessage `json:"raw"`
	Num  json.Number     `json:"num"`
	When time.Time       `json:"when"`
	Next *open           `json:"next"`
}

func sameEncoding(t *testing.T, v any) []byte {
	t.Helper()
	want, wantErr := json.Marshal(v)
	got, err := codec.Marshal(v)
	require.Equal(t, wantErr == nil, err == nil, "%v, %v", wantErr, err)
	require.Equal(t, string(want), string(got))
	buffer, err := codec.Encode(v)
	require.Equal(t, wantErr == nil, err == nil, "%v, %v", wantErr, err)
	if err == nil {
		require.Equal(t, string(want), string(buffer.Bytes()))
		buffer.Release()
	}
	return got
}

func sameDecoding[T any](t *testing.T, data []byte) {
	t.Helper()
	var want, got T
	wantErr, err := json.Unmarshal(data, &want), codec.Unmarshal(data, &got)
	if !utf8.Valid(data) {
		require.ErrorContains(t, err, "not UTF-8")
		return
	}
	require.Equal(t, wantErr == nil, err == nil, "%.200q into %T: %v, %v", data, got, wantErr, err)
	if err == nil {
		require.Equal(t, want, got)
		sameEncoding(t, got)
	}
}

func TestRandomValuesAgreeWithEncodingJSON(t *testing.T) {
	rnd := rand.New(rand.NewSource(1))
	for range 100 {
		v, ok := quick.Value(reflect.TypeFor[sample](), rnd)
		require.True(t, ok)
		data := sameEncoding(t, v.Interface())
		sameDecoding[sample](t, data)
		sameDecoding[any](t, data)
	}
	loop := &open{}
	loop.Next = loop
	for _, v := range []any{"a\xffb\u2028<\x00\b", math.NaN(), 1e21, 1e-7, make(chan int), loop, json.RawMessage("{")} {
		sameEncoding(t, v)
	}
}

func FuzzAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{"id":9007199254740993,"NAME":"a","name":"b","big":"18446744073709551615","Note":"n"}`,
		`{"id":9223372036854775808}`, `{"small":128}`, `{"id":1.0}`, `{"id":01}`, `{"ratio":1e999}`,
		"{\"name\":\"a\xffb\\ud800\"}", "{\"name\":\"a\nb\"}", `{"\u006eame":"x","ſmall":1}`,
		`{"any":[1,{"a":null}],"raw": {"a" : 1},"num":1e3,"when":"2020-01-02T03:04:05Z","custom":["a","b"]}`,
		`{"counts":{"1":"a"},"counts":{"2":"b"},"pair":[1,2,3],"bytes":"AQI=","flag":null}`,
		`{"single":3.4028235e+38,"id":1}`, `{"single":-3.4028235e+38,"id":"x"}`, `{"single":3.4028236e+38}`, `{"name":"\ud800"}`,
		`{"unknown":[1,}`, `{"unknown":tru}`, `{} x`, "{}\x00", ``,
		strings.Repeat(`{"next":`, 500) + "null" + strings.Repeat("}", 500),
		`{"any":` + strings.Repeat("[", 10001) + strings.Repeat("]", 10001) + `}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		sameDecoding[open](t, data)
		sameDecoding[any](t, data)
	})
}

func TestErrorsNameTheFieldButNotTheValue(t *testing.T) {
	for data, want := range map[string]string{
		`{"small":4111}`: "small", `{"next":{"id":"4111"}}`: "id", `{"id":4111x}`: "byte", `{"when":"4111"}`: "RFC 3339",
		`{"tags":{"4111":[{"id":"x"}]}}`: `"tags.*"`, `{"Next":{"counts":{"4111":1}}}`: `"Next.counts.*"`, `{"pair":[1,"4111"]}`: `"pair.1"`,
	} {
		err := codec.Unmarshal([]byte(data), &open{})
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "4111")
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for data, want := range map[string]string{
		"{\"name\":\"\ufffd M\xfcller\"}":                       "not UTF-8 at byte 14",
		`{"when":"2026-01-02"}`:                                 "such as 2006-01-02T15:04:05Z",
		`{"when":1767312000}`:                                   "such as 2006-01-02T15:04:05Z",
		`{"single":3.4028235e+38,"tags":{"4111":[{"id":"x"}]}}`: `tags.*": a JSON string`,
	} {
		assert.ErrorContains(t, codec.Unmarshal([]byte(data), &open{}), want)
	}
}

func TestTheLargestFloat32Decodes(t *testing.T) {
	type limits struct {
		List   []float32
		Quoted float32 `json:",string"`
	}
	for _, want := range []limits{{List: []float32{1, math.MaxFloat32, -math.MaxFloat32}}, {Quoted: math.MaxFloat32}} {
		var got limits
		require.NoError(t, codec.Unmarshal(sameEncoding(t, want), &got))
		assert.Equal(t, want, got)
	}
}

func TestRefusingDeepNestingIsCheap(t *testing.T) {
	const depth = 9990
	for _, bottom := range []string{`1`, `{"single":3.4028235e+38,"id":"x"}`} {
		data := []byte(strings.Repeat(`{"next":`, depth) + bottom + strings.Repeat("}", depth))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := codec.Unmarshal(data, &open{})
		runtime.ReadMemStats(&after)
		require.ErrorContains(t, err, `field "next.next.`)
		assert.Less(t, len(err.Error()), 300)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(20<<20))
	}
}
