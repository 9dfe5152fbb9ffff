package natsrpc

import (
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestALoneItemGoesAtOnceAndOthersGatherBehindIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, sent := newOutbox[int](), make(chan []int)
		go o.run(t.Context(), func(items []int) { sent <- slices.Clone(items) })
		o.put(1)
		synctest.Wait()
		o.put(2)
		o.put(3)
		assert.False(t, o.idle())
		assert.Equal(t, []int{1}, <-sent)
		assert.Equal(t, []int{2, 3}, <-sent)
		synctest.Wait()
		assert.True(t, o.idle())
	})
}

func TestTheOutboxWaitsForCallersThatAreComing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, sent := newOutbox[int](), make(chan int, 10)
		go o.run(t.Context(), func(items []int) { sent <- len(items) })
		o.coming.Add(1)
		o.put(1)
		synctest.Wait()
		assert.Empty(t, sent)
		o.arrived()
		assert.Equal(t, 1, <-sent)

		o.coming.Add(1)
		for i := range enoughItems {
			o.put(i)
		}
		assert.Equal(t, enoughItems, <-sent, "a full load does not wait")
	})
}

func TestThePackerKeepsMessagesApartAndWithinTheLimit(t *testing.T) {
	var sent []string
	p := packer[string]{limit: func() int { return 4 }, send: func(b *batch) { sent = append(sent, string(b.data)) }}
	numbers := map[uint64]bool{}
	for _, frame := range []string{"a1", "b1", "a2", "a3", "b-large"} {
		b := p.room(frame[:1], len(frame))
		b.data, numbers[b.number] = append(b.data, frame...), true
	}
	p.flush()
	assert.ElementsMatch(t, []string{"a1a2", "a3", "b1", "b-large"}, sent)
	assert.Len(t, numbers, 4)
}
