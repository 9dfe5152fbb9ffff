package core

import (
	"context"

	"github.com/patchbay-go/patchbay/core/driver"
)

// MetaAuthorization is the metadata key for a caller's credentials. Plugins
// that store or log metadata leave it out.
const MetaAuthorization = "authorization"

type metaKey struct{}

// WithMeta returns a context whose calls, and the calls that they make, carry value under key.
func WithMeta(ctx context.Context, key, value string) context.Context {
	return context.WithValue(ctx, metaKey{}, new(metaOf(ctx).With(key, value)))
}

// WithAllMeta returns a context whose metadata is values and nothing else.
func WithAllMeta(ctx context.Context, values map[string]string) context.Context {
	return context.WithValue(ctx, metaKey{}, new(driver.NewMeta(values)))
}

// Meta returns the metadata under key, or "".
func Meta(ctx context.Context, key string) string { return metaOf(ctx).Get(key) }

// AllMeta returns a copy of the context's metadata.
func AllMeta(ctx context.Context) map[string]string { return metaOf(ctx).All() }

func metaOf(ctx context.Context) driver.Meta {
	if m, ok := ctx.Value(metaKey{}).(*driver.Meta); ok {
		return *m
	}
	return ""
}
