package core

import (
	"context"
	"maps"
	"net/url"
)

// MetaAuthorization is the metadata key for a caller's credentials. Plugins
// that store or log metadata leave it out.
const MetaAuthorization = "authorization"

type metaKey struct{}

// metadata never changes once made, so a call chain can share it.
type metadata struct {
	values  map[string]string
	encoded string
}

// WithMeta returns a context whose calls, and the calls that they make, carry value under key.
func WithMeta(ctx context.Context, key, value string) context.Context {
	values := AllMeta(ctx)
	values[key] = value
	return WithAllMeta(ctx, values)
}

// WithAllMeta returns a context whose metadata is values and nothing else.
func WithAllMeta(ctx context.Context, values map[string]string) context.Context {
	query := make(url.Values, len(values))
	for key, value := range values {
		query.Set(key, value)
	}
	return context.WithValue(ctx, metaKey{}, &metadata{maps.Clone(values), query.Encode()})
}

// Meta returns the metadata under key, or "".
func Meta(ctx context.Context, key string) string {
	if m := metaOf(ctx); m != nil {
		return m.values[key]
	}
	return ""
}

// AllMeta returns a copy of the context's metadata.
func AllMeta(ctx context.Context) map[string]string {
	values := map[string]string{}
	if m := metaOf(ctx); m != nil {
		maps.Copy(values, m.values)
	}
	return values
}

func metaOf(ctx context.Context) *metadata {
	m, _ := ctx.Value(metaKey{}).(*metadata)
	return m
}

func checkMetaSize(encoded string) *Error {
	if len(encoded) > MaxMeta {
		return refuse(ErrInvalid, "the metadata has %d bytes, and the limit is %d", len(encoded), MaxMeta)
	}
	return nil
}

func parseMeta(encoded string) (*metadata, *Error) {
	if err := checkMetaSize(encoded); err != nil {
		return nil, err
	}
	query, err := url.ParseQuery(encoded)
	if err != nil {
		return nil, refuse(ErrInvalid, "the metadata is not of the form a=1&b=2")
	}
	m := &metadata{make(map[string]string, len(query)), encoded}
	for key := range query {
		m.values[key] = query.Get(key)
	}
	return m, nil
}
