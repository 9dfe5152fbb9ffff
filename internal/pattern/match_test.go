package pattern

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/wildcard"
)

func indexOf(t testing.TB, texts ...string) *Index[int] {
	t.Helper()
	x := &Index[int]{}
	for i, text := range texts {
		p, err := Parse(text)
		require.NoError(t, err, text)
		x.Add(p, i)
	}
	return x
}

// The vectors record which pattern nats-hemera 7.0.2 chose for generated messages.
func TestHemeraVectors(t *testing.T) {
	data, err := os.ReadFile("testdata/match-vectors.json")
	require.NoError(t, err)
	var file struct {
		Cases []struct {
			Name     string
			Patterns []map[string]json.RawMessage
			Message  json.RawMessage
			Want     *int
		}
	}
	require.NoError(t, json.Unmarshal(data, &file))
	require.NotEmpty(t, file.Cases)
	for _, c := range file.Cases {
		var texts []string
		for _, fields := range c.Patterns {
			var parts []string
			for key, value := range fields {
				var re map[string]string
				if json.Unmarshal(value, &re) == nil {
					value = []byte("/" + strings.ReplaceAll(re["$regex"], "/", `\/`) + "/")
				}
				parts = append(parts, quote(key)+":"+string(value))
			}
			texts = append(texts, strings.Join(parts, ","))
		}
		topic, err := TopicOf(c.Message)
		require.NoError(t, err, c.Name)
		m, err := indexOf(t, texts...).Best(Query{Topic: topic, Body: c.Message}, Everything)
		require.NoError(t, err, c.Name)
		if assert.Equal(t, c.Want != nil, m.Pattern != nil, c.Name) && c.Want != nil {
			assert.Equal(t, *c.Want, m.Value, c.Name)
		}
	}
}

func TestIndexAgreesWithBruteForce(t *testing.T) {
	rnd := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[rnd.IntN(len(from))] }
	keys := []string{"cmd", "a", "b", "c"}
	literals := []string{`1`, `1.0`, `"1"`, `true`, `"x"`, `"xy"`}
	matches := 0
	for range 300 {
		x, held := &Index[int]{}, []*Pattern{}
		for range 30 {
			text := "topic:" + pick("t.a", "t.b", "t.*", "t.>", "*.a")
			for _, key := range keys {
				if rnd.IntN(3) == 0 {
					text += "," + key + ":" + pick(append(literals, "/^x/", "/y/")...)
				}
			}
			p, err := Parse(text)
			require.NoError(t, err)
			if i := slices.IndexFunc(held, func(h *Pattern) bool { return h.text == p.text }); i >= 0 {
				x.Remove(p)
				held = slices.Delete(held, i, i+1)
			} else {
				x.Add(p, 0)
				held = append(held, p)
			}
		}
		for range 20 {
			topic, body := pick("t.a", "t.b", "t.a.b", "u.a"), `{"z":{"a":1}`
			for _, i := range rnd.Perm(len(keys))[:rnd.IntN(5)] {
				body += fmt.Sprintf(",%q:%s", keys[i], pick(append(literals, "null", "[1]")...))
			}
			body += "}"
			fitting := slices.DeleteFunc(slices.Clone(held), func(p *Pattern) bool { return !fits(t, p, topic, body) })
			var want *Pattern
			if len(fitting) > 0 {
				want = slices.MinFunc(fitting, Compare)
				matches++
			}
			got, err := x.Best(Query{Topic: topic, Body: []byte(body)}, Everything)
			require.NoError(t, err)
			require.Equal(t, want, got.Pattern, body)
			all, _, err := x.All(nil, Query{Topic: topic, Body: []byte(body)}, Everything)
			require.NoError(t, err)
			require.Len(t, all, len(fitting))
		}
		for _, p := range held {
			x.Remove(p)
		}
		require.Empty(t, x.topics)
	}
	assert.Greater(t, matches, 3000)
}

func fits(t *testing.T, p *Pattern, topic, body string) bool {
	var message map[string]any
	require.NoError(t, json.Unmarshal([]byte(body), &message))
	for _, f := range p.Fields {
		if f.re != nil {
			if s, ok := message[f.Key].(string); !ok || !f.re.MatchString(s) {
				return false
			}
			continue
		}
		var want any
		require.NoError(t, json.Unmarshal([]byte(f.Value.JSON()), &want))
		if !reflect.DeepEqual(want, message[f.Key]) {
			return false
		}
	}
	return wildcard.Covers(p.Topic, topic)
}

func TestOrderOfSpecificity(t *testing.T) {
	texts := []string{"topic:t,a:/x/,b:/x/", "topic:t,cmd:x", "topic:t,a:x", "topic:t,b:x", "topic:t,cmd:/x/", "topic:t", "topic:*"}
	for i := range texts {
		m, err := indexOf(t, texts[i:]...).Best(Query{Topic: "t", Body: []byte(`{"a":"x","b":"x","cmd":"x"}`)}, Everything)
		require.NoError(t, err)
		assert.Equal(t, texts[i], m.Pattern.String())
	}
}

func TestMessagesThatADecoderCouldReadDifferently(t *testing.T) {
	x := indexOf(t, "topic:t,cmd:rate", "topic:t,cmd:rate,country:DE")
	padding := `"pad":"` + strings.Repeat("x", 1000) + `"`
	for body, want := range map[string]int{
		`{"cmd":"rate","\u0063ountry":"D\u0045"}`:      1,
		`{"cmd":"rate","country":"DE","country":"DE"}`: 1,
		`{"cmd":"rate","Country":"FR"}`:                0,
	} {
		m, err := x.Best(Query{Topic: "t", Body: []byte(body)}, Everything)
		require.NoError(t, err, body)
		assert.Equal(t, want, m.Value, body)
	}
	for _, body := range []string{
		`{"cmd":"rate","Country":"DE"}`,
		`{"cmd":"rate","country":"FR","COUNTRY":"DE"}`,
		`{"topic":"t","cmd":"rate","country":"FR",` + padding + `,"country":"DE"}`,
		`{"cmd":"rate","x":` + strings.Repeat("[", MaxNesting) + strings.Repeat("]", MaxNesting) + `}`,
	} {
		_, err := x.Best(Query{Topic: "t", Body: []byte(body)}, Everything)
		assert.Error(t, err, body[:20])
	}
}

func TestAPayloadLeadsOnlyToSpecialCasesOfTheAct(t *testing.T) {
	x := indexOf(t, "topic:t,cmd:get", "topic:t,action:purge,all:true", "topic:t,cmd:get,lang:de")
	for _, c := range []struct {
		body  string
		named uint8
		want  int
	}{
		{`{"cmd":"get","action":"purge","all":true}`, 1, 0},
		{`{"cmd":"get","action":"purge","all":true,"lang":"de"}`, 1, 2},
		{`{"cmd":"get","action":"purge","all":true}`, 0, 1},
		{`{"cmd":"other","action":"purge","all":true}`, 1, 1},
		{`{"action":"purge","all":true,"cmd":"get","lang":"de"}`, 2, 1},
	} {
		m, err := x.Best(Query{Topic: "t", Body: []byte(c.body), Named: c.named}, Everything)
		require.NoError(t, err)
		assert.Equal(t, c.want, m.Value, c)
	}
}

func TestATopicInTheBodyMustAgreeOnlyOnAWildcardRoute(t *testing.T) {
	x := indexOf(t, "topic:a.b,cmd:x", "topic:a.*")
	m, err := x.Best(Query{Topic: "a.b", Body: []byte(`{"cmd":"x","topic":"news"}`)}, Everything)
	require.NoError(t, err)
	assert.Equal(t, HasTopic, m.Topic)
	_, err = x.Best(Query{Topic: "a.b", Body: []byte(`{"cmd":"y","topic":"news"}`)}, Everything)
	require.ErrorIs(t, err, errOtherTopic)
	for body, want := range map[string]string{
		``: `{"topic":"a.c"}`, `{ }`: `{"topic":"a.c"}`, `{"n":1}`: `{"topic":"a.c","n":1}`, `{"n":1,"Topic":""}`: `{"topic":"a.c","n":1}`,
	} {
		m, err := x.Best(Query{Topic: "a.c", Body: []byte(body)}, Everything)
		require.NoError(t, err)
		assert.Equal(t, want, string(FillTopic([]byte(body), "a.c", m.Topic)))
	}
}

func crowded(t testing.TB, n int) *Index[int] {
	texts := make([]string, n)
	for i := range texts {
		texts[i] = fmt.Sprintf("topic:math,cmd:c%d", i)
		if i%2 == 1 {
			texts[i] += fmt.Sprintf(",k%d:1", i)
		}
	}
	return indexOf(t, texts...)
}

var smallMessage = []byte(`{"topic":"math","cmd":"c0","a":1,"B":2.5}`)

func TestLookupDoesNotAllocate(t *testing.T) {
	x := crowded(t, 10000)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		if m, _ := x.Best(Query{Topic: "math", Body: smallMessage}, Everything); m.Pattern == nil {
			t.Fatal("no match")
		}
	}))
}

func BenchmarkLookup(b *testing.B) {
	for _, n := range []int{1, 10000} {
		x := crowded(b, n)
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _ = x.Best(Query{Topic: "math", Body: smallMessage}, Everything)
			}
		})
	}
}
