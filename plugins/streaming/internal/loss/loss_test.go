package loss

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
)

func change(was, now format.Position, state jetstream.StreamState, subjects ...string) Change {
	return Change{Subject: "a", Was: was, Now: now, Away: true, Stream: &jetstream.StreamInfo{Config: jetstream.StreamConfig{Subjects: subjects}, State: state}}
}

func TestDetect(t *testing.T) {
	was := format.Position{Floor: 5, Delivered: 5, Seen: 5, Deliveries: 5, Unread: 4}
	for name, c := range map[string]struct {
		now      format.Position
		subjects []string
		want     string
	}{
		"only handled ones are gone": {format.Position{Delivered: 7, Deliveries: 7, Removed: 7, Unread: 2}, []string{"a"}, ""},
		"unread ones are gone":       {format.Position{Delivered: 6, Deliveries: 6, Removed: 9}, []string{"a"}, "at least 3 unread"},
		"the server was rewound":     {format.Position{Delivered: 2, Deliveries: 2, Removed: 9}, []string{"a"}, ""},
		"other subjects are gone":    {format.Position{Delivered: 5, Deliveries: 5, Removed: 20, Unread: 4}, []string{"a", "b"}, ""},
		"the count has fallen":       {format.Position{Delivered: 5, Deliveries: 5, Removed: 20, Unread: 3}, []string{"a", "b"}, "at least 1 unread"},
	} {
		if err := Detect(change(was, c.now, jetstream.StreamState{}, c.subjects...)); c.want == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, c.want, name)
		}
	}
}

func TestDetectHidden(t *testing.T) {
	was := format.Position{Floor: 5, Delivered: 5, Seen: 5, Deliveries: 5}
	state := jetstream.StreamState{FirstSeq: 1, LastSeq: 9, NumDeleted: 2, Deleted: []uint64{7, 8}}
	doubtful, err := DetectHidden(change(was, was, state, "a", "b"), 1)
	assert.NoError(t, err, "the consumer has not moved, so its subject was not purged")
	assert.EqualValues(t, 2, doubtful)

	moved := was
	moved.Delivered = 9
	_, err = DetectHidden(change(was, moved, state, "a", "b"), 0)
	assert.ErrorContains(t, err, "between sequences 6 and 9")
}
