package table

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pattern"
)

var general, special = parse("topic:tax"), parse("topic:tax,country:DE")

func parse(text string) *pattern.Pattern {
	p, err := pattern.Parse(text)
	if err != nil {
		panic(err)
	}
	return p
}

func newTable() *Table { return New(driver.Instance{ID: "self", Service: "self"}) }

func holder(id string) Holder { return Holder{Instance: driver.Instance{ID: id, Service: id}} }

func hold(tb *Table, h Holder, p *pattern.Pattern, o Offer) {
	o.Pattern = p.String()
	tb.Hold(h, p, o)
}

func german(t *testing.T, tb *Table) *Row {
	t.Helper()
	target, err := tb.Lookup(&driver.Message{Topic: "tax", Body: []byte(`{"country":"DE"}`)}, driver.External)
	require.Nil(t, err)
	return target.Row
}

func TestALostHolderLeavesAReservationAndARemovalDoesNot(t *testing.T) {
	tb := newTable()
	hold(tb, holder("tax"), general, Offer{})
	hold(tb, holder("de"), special, Offer{})
	assert.Equal(t, special, german(t, tb).Pattern)
	require.ErrorIs(t, tb.Releasable(special), ErrNotReserved)

	tb.RemoveHolder(holder("de"), special, time.Now())
	assert.Equal(t, "de", german(t, tb).ReservedFor)
	require.NoError(t, tb.Releasable(special))

	hold(tb, holder("other"), special, Offer{})
	assert.Empty(t, german(t, tb).ReservedFor)
	tb.RemoveHolder(holder("other"), special, time.Time{})
	assert.Equal(t, general, german(t, tb).Pattern)
}

func TestClaimsAgreeInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		claims := make([]Claim, 1+random.IntN(8))
		for i := range claims {
			p, version := parse(fmt.Sprint("topic:tax,n:", random.IntN(3))), 1+random.Int64N(3)
			claims[i] = Claim{Offer: Offer{Pattern: p.String(), Version: version}, Parsed: p, Service: fmt.Sprint("s", version), Released: random.IntN(2) == 0}
		}
		a, b := newTable(), newTable()
		for i, j := range random.Perm(len(claims)) {
			a.Merge(claims[i], FromHost)
			b.Merge(claims[j], FromHost)
			b.Merge(claims[random.IntN(len(claims))], FromStore)
		}
		require.ElementsMatch(t, a.Unheld("tax"), b.Unheld("tax"))
		require.Equal(t, a.Digest("tax"), b.Digest("tax"))
	}
}

func TestACallerCanOnlyAddAReservationThatNobodyKnowsOf(t *testing.T) {
	tb, claim := newTable(), Claim{Offer: Offer{Pattern: special.String(), Version: 1}, Parsed: special, Service: "de"}
	tb.Merge(claim, FromCaller)
	claim.Version, claim.Released = 2, true
	tb.Merge(claim, FromCaller)
	assert.Len(t, tb.Reserved("tax"), 1)

	tb.Release(special)
	claim.Version, claim.Released = 3, false
	tb.Merge(claim, FromCaller)
	assert.Empty(t, tb.Reserved("tax"))
}

func TestASpecialCaseInheritsTheGuardsOfADownAction(t *testing.T) {
	tb, guards := newTable(), []driver.Guard{{Name: "auth", Needs: []string{"refund"}}}
	before := tb.GuardVersion()
	hold(tb, holder("tax"), general, Offer{Guards: guards})
	tb.RemoveHolder(holder("tax"), general, time.Now())
	assert.Equal(t, guards, tb.Inherited(special))
	assert.Empty(t, tb.Inherited(general))
	assert.NotEqual(t, before, tb.GuardVersion())
}
