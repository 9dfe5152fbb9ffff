package auth_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/auth"
)

func BenchmarkACallWithAToken(b *testing.B) {
	ping := core.Define[struct{}, int]("topic:t")
	serves := func(h *core.Host) error {
		_, err := ping.Add(h, func(context.Context, struct{}) (int, error) { return 1, nil })
		return err
	}
	ctx := auth.WithToken(b.Context(), tokenWith(b, "orders:read orders:write"))
	for name, h := range map[string]*core.Host{"unchecked": patchbaytest.Host(b, serves), "checked": patchbaytest.Host(b, guarded(shared), serves)} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := ping.Act(ctx, h, struct{}{}); err != nil {
					require.NoError(b, err)
				}
			}
		})
	}
}
