package table

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/patchbay-go/patchbay/core/driver"
)

// rowWith returns an action that the hosts "0", "1" and so on hold with these offers.
func rowWith(t *testing.T, offers ...Offer) *Row {
	tb := newTable()
	for i, o := range offers {
		hold(tb, holder(fmt.Sprint(i)), general, o)
	}
	return german(t, tb)
}

func picks(row *Row, n int) map[string]int {
	counts := map[string]int{}
	for range n {
		counts[row.Pick(nil, false).ID]++
	}
	return counts
}

func TestPicksFollowTheWeights(t *testing.T) {
	assert.Equal(t, map[string]int{"0": 50, "1": 50}, picks(rowWith(t, Offer{}, Offer{}), 100))
	assert.Equal(t, map[string]int{"0": 100, "1": 10}, picks(rowWith(t, Offer{}, Offer{Weight: new(10)}, Offer{Weight: new(0)}), 110))
	assert.Equal(t, map[string]int{"0": 5}, picks(rowWith(t, Offer{Weight: new(0)}), 5))
}

func TestTheNearestIsPickedUntilItFails(t *testing.T) {
	tb, far := newTable(), holder("far")
	far.Cluster = "elsewhere"
	hold(tb, far, general, Offer{})
	hold(tb, holder("near"), general, Offer{})
	row := german(t, tb)
	assert.Equal(t, map[string]int{"near": 10}, picks(row, 10))
	synctest.Test(t, func(t *testing.T) {
		timeOut(row.Replicas[1], 2)
		assert.Equal(t, map[string]int{"far": 10}, picks(row, 10))
	})
}

func TestABusyReplicaIsPassedOver(t *testing.T) {
	row := rowWith(t, Offer{}, Offer{})
	for range 10 {
		row.Replicas[0].Begin()
	}
	assert.Equal(t, map[string]int{"1": 10}, picks(row, 10))
}

// timeOut lets calls that began together run out of time.
func timeOut(r *Replica, calls int) {
	tickets := make([]Ticket, calls)
	for i := range tickets {
		tickets[i] = r.Begin()
	}
	for _, began := range tickets {
		r.End(began, driver.ErrDeadlineExceeded)
	}
}

func TestASilentReplicaIsSetAsideAndTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		row := rowWith(t, Offer{}, Offer{})
		silent := row.Replicas[0]
		timeOut(silent, 1)
		assert.Equal(t, 5, picks(row, 10)["0"], "one slow call proves nothing")

		timeOut(silent, 20)
		for _, aside := range []time.Duration{minAside, 2 * minAside} {
			time.Sleep(aside - time.Millisecond)
			assert.Zero(t, picks(row, 10)["0"])
			time.Sleep(time.Millisecond)
			assert.Equal(t, 1, picks(row, 10)["0"], "one trial")
			timeOut(silent, 1)
		}
		silent.End(silent.Begin(), nil)
		assert.Equal(t, 5, picks(row, 10)["0"])
	})
}

func TestOnlyTheKeysOfAReplicaThatLeavesMove(t *testing.T) {
	sticky := Offer{Sticky: "user"}
	three, two := rowWith(t, sticky, sticky, sticky), rowWith(t, sticky, sticky)
	counts := map[string]int{}
	for user := range 900 {
		body := fmt.Appendf(nil, `{"user":%d}`, user)
		picked := three.Pick(body, false).ID
		if counts[picked]++; picked != "2" {
			assert.Equal(t, picked, two.Pick(body, false).ID)
		}
	}
	assert.InDeltaMapValues(t, map[string]int{"0": 300, "1": 300, "2": 300}, counts, 60)
}
