package sysclient

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// listOf pages through a list that can change for each request.
func listOf(list func() []int) pager[[]int, int, int] {
	return pager[[]int, int, int]{
		fetch: func(_ Filter, r Range) ([]Reply[[]int], error) {
			all := list()
			return []Reply[[]int]{{Data: all[min(r.Offset, len(all)):min(r.Offset+r.Limit, len(all))]}}, nil
		},
		items: func(page []int) []int { return page },
		key:   func(n int) int { return n },
	}
}

func readAll(p pager[[]int, int, int]) (got []int, last error) {
	for r, err := range p.all(Filter{}, Range{Limit: 2}) {
		if last = err; err == nil {
			got = append(got, r.Data)
		}
	}
	return got, last
}

func TestAListThatNeverHoldsStillIsAnError(t *testing.T) {
	all := make([]int, 2000)
	for i := range all {
		all[i] = i
	}
	_, err := readAll(listOf(func() []int { all = all[min(5, len(all)):]; return all }))
	require.ErrorIs(t, err, ErrIncomplete)
}

func TestAListWithNoStableOrderIsReadAsOnePage(t *testing.T) {
	all := []int{1, 2, 3, 4, 5, 6, 7}
	p := listOf(func() []int { all = append(all[3:], all[:3]...); return all })
	p.unordered = func(ServerInfo) bool { return true }
	got, err := readAll(p)
	require.NoError(t, err)
	assert.ElementsMatch(t, all, got)
	for version, sorts := range map[string]bool{"2.10.29": false, "2.12.15": false, "2.15.0": false, "2.15.3": true, "2.16.0-RC.1": true, "": false} {
		assert.Equal(t, sorts, sortsSubscriptions(version), version)
	}
}
