package store

import (
	"context"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/wildcard"
)

// checkNoMirror refuses a new stream for a subject that another stream copies
// from elsewhere. Such a stream lists no subjects, so a lookup does not find it.
func (s *Store) checkNoMirror(ctx context.Context, subject string) error {
	list, err := s.Streams(ctx)
	if err != nil {
		return err
	}
	for _, in := range list {
		for _, source := range append(slices.Clip(in.Config.Sources), in.Config.Mirror) {
			if source != nil && s.copies(ctx, in.Config.Name, source, subject) {
				return core.ErrInvalid.Withf("stream %s copies that subject from stream %s, and a new stream would hide it; give a subscription stream: %[1]s, and publish where the original is",
					in.Config.Name, source.Name)
			}
		}
	}
	return nil
}

// copies reports whether a stream gets messages of the subject from one of its sources.
func (s *Store) copies(ctx context.Context, name string, source *jetstream.StreamSource, subject string) bool {
	overlaps := func(other string) bool { return wildcard.Overlap(other, subject) }
	switch {
	case source.External == nil && len(source.SubjectTransforms) == 0:
		return false // a lookup would have found the original, if it still existed
	case source.FilterSubject != "" && !overlaps(source.FilterSubject):
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, optionalTime)
	defer cancel()
	if t, err := s.JS.Stream(ctx, name); err == nil {
		if first, _ := First(ctx, t, subject, 1); first != 0 { // with an error, the original may still tell
			return true
		}
	}
	if source.External == nil {
		return false
	}
	far, err := jetstream.NewWithAPIPrefix(s.Conn.Conn, source.External.APIPrefix)
	if err != nil {
		return false
	}
	original, err := far.Stream(ctx, source.Name)
	return err == nil && slices.ContainsFunc(original.CachedInfo().Config.Subjects, overlaps)
}
