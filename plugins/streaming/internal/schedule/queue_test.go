package schedule

import (
	"context"
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type item = Item[uint64]

func push(q *Queue[uint64], sequence uint64, key string, size int) {
	q.Push(&item{Value: sequence, Sequence: sequence, Key: key, Size: size})
}

// poll returns what Take would at once, or nil.
func poll(t *testing.T, q *Queue[uint64]) *item {
	ctx, cancel := context.WithCancel(t.Context())
	taken := make(chan *item)
	go func() { taken <- q.Take(ctx, true) }()
	synctest.Wait()
	cancel()
	q.Wake()
	return <-taken
}

func room(q *Queue[uint64]) int {
	n, _, _ := q.Demand()
	return n
}

func TestEachKeyKeepsItsOrderWhateverHappens(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			const count, keys = 120, 5
			random, open := rand.New(rand.NewPCG(seed, 0)), false
			q := New(Config[uint64]{
				Slots: 3, Keyed: true, Open: func() bool { return open }, Shed: func(uint64) {},
				ProbeDelay: func(int) time.Duration { return time.Second },
			})
			for _, n := range random.Perm(count) {
				push(q, uint64(n+keys), strconv.Itoa(n%keys), 100<<10)
			}
			require.Nil(t, poll(t, q), "a closed queue runs nothing")
			open = true
			last, taken := map[string]uint64{}, map[string]*item{}
			for done := 0; done < count; {
				if it := poll(t, q); it != nil {
					require.NotContains(t, taken, it.Key)
					require.Equal(t, last[it.Key]+1, it.Sequence/keys)
					taken[it.Key] = it
				}
				key := strconv.Itoa(random.IntN(keys))
				switch it, roll := taken[key], random.IntN(8); {
				case it == nil:
					time.Sleep(time.Second)
					q.Tick()
					continue
				case roll == 0:
					q.Detach(it)
					continue
				case roll < 4 && q.Excuse(it, false):
					q.Retry(it, 0)
				case roll < 4:
					q.Retry(it, 2*time.Second)
				default:
					q.Done(it, true, time.Millisecond)
					last[key]++
					done++
				}
				delete(taken, key)
			}
			assert.Equal(t, []int{0, 0, 0, 0, 0}, []int{q.counted, q.running, q.bytes, len(q.lines), len(q.unready)})
		})
	}
}

func TestAHeldUpKeyGivesUpItsRoomAndItsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shed := 0
		q := New(Config[uint64]{Slots: 1, Keyed: true, Shed: func(uint64) { shed++ }})
		for n := range uint64(keyedAhead) {
			push(q, n, "stuck", 2<<20)
		}
		require.NotNil(t, poll(t, q))
		require.Zero(t, room(q))
		q.Tick()
		q.Tick()
		assert.Equal(t, []int{keyedAhead - 1, keyedAhead - 1}, []int{room(q), shed})
		assert.Len(t, q.Clear(), keyedAhead-1)
		assert.Equal(t, 1, q.Running())
	})
}

func TestAPauseProbesTheOldestAndThenLaterOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(Config[uint64]{Slots: 4, ProbeDelay: func(round int) time.Duration { return time.Duration(round) * time.Second }})
		for n := range uint64(30) {
			push(q, n+1, "", 0)
		}
		// round fails all that runs without waiting.
		round := func() (tried []uint64) {
			for it := poll(t, q); it != nil; it = poll(t, q) {
				if tried = append(tried, it.Sequence); q.Excuse(it, false) {
					q.Retry(it, 0)
				} else {
					q.Done(it, false, 0)
				}
			}
			return tried
		}
		require.Equal(t, []uint64{1, 2, 3}, round())
		require.True(t, q.Paused())
		time.Sleep(time.Second)
		assert.Equal(t, []uint64{3, 4, 5, 6, 7, 8, 9, 10, 11}, round())
		time.Sleep(time.Second)
		assert.Empty(t, round())
		time.Sleep(time.Second)
		assert.Equal(t, []uint64{3, 12, 13, 14, 15, 16, 17, 18, 19}, round())
		time.Sleep(3 * time.Second)
		q.Done(poll(t, q), true, time.Millisecond)
		assert.False(t, q.Paused())
		assert.EqualValues(t, 4, poll(t, q).Sequence)
	})
}
