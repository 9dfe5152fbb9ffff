package core_test

import (
	"context"
	"testing"

	"github.com/patchbay-go/patchbay/patchbaytest"
)

func BenchmarkLocalAct(b *testing.B) {
	h := patchbaytest.Host(b, addSum)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := sum.Act(context.Background(), h, sumIn{A: 1, B: 2}); err != nil {
			b.Fatal(err)
		}
	}
}
