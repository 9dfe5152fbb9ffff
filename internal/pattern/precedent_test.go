package pattern

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatFitsAPrecedentHasItsMatch(t *testing.T) {
	patterns := []string{
		"topic:t", "topic:t,cmd:a", "topic:t,cmd:a,n:1", "topic:t,cmd:b", "topic:t,Land:DE", "topic:t,cmd:a,land:/^D/", "topic:*", "topic:*,cmd:a,n:12",
	}
	members := []string{
		`"cmd":"a"`, `"cmd":"b"`, `"CMD":"b"`, `"\u0063md":"b"`, `"n":1`, `"n":12`, `"land":"DE"`, `"Land":"DE"`,
		`"topic":"t"`, `"Topic":""`, `"topic":"u"`, `"x":1`, `"y":{"cmd":"b"}`, `"z":[]`, ` "x" : 2 `, `"x":`,
	}
	random := rand.New(rand.NewPCG(1, 2))
	some := func(most int) (picked []string) {
		for range random.IntN(most + 1) {
			picked = append(picked, members[random.IntN(len(members))])
		}
		return picked
	}
	fitted := map[bool]int{}
	for range 3000 {
		var texts []string
		for _, i := range random.Perm(len(patterns))[:1+random.IntN(4)] {
			texts = append(texts, patterns[i])
		}
		x, reads := indexOf(t, texts...), []*Shape{nil, NoKeys}[random.IntN(2)]
		filter := func(int, uint8) (bool, *Shape) { return true, reads }
		head, named := slices.Concat(members[:random.IntN(2)], some(1)), uint8(random.IntN(2))
		query := func() Query {
			return Query{Topic: "t", Named: named, Body: []byte("{" + strings.Join(slices.Concat(head, some(3)), ",") + "}")}
		}
		first := query()
		want, _ := x.Best(first, filter)
		precedent, ok := x.Precedent(first, want)
		for i := 0; ok && i < 10; i++ {
			if q := query(); precedent.Fits(&q) {
				got, err := x.Best(q, filter)
				require.NoError(t, err, "%s after %s in %q", q.Body, first.Body, texts)
				require.Equal(t, []any{want.Pattern, want.Topic}, []any{got.Pattern, got.Topic}, "%s after %s in %q", q.Body, first.Body, texts)
				fitted[want.Whole]++
			}
		}
	}
	assert.Greater(t, min(fitted[false], fitted[true]), 500)
}
