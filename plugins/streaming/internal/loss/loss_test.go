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

func TestAPurgeBetweenTheLooksAtStreamAndConsumer(t *testing.T) {
	was, now := format.Position{Delivered: 1, Seen: 1, Deliveries: 1, Unacked: 1}, format.Position{Floor: 7, Delivered: 7, Deliveries: 1}
	c := change(was, now, jetstream.StreamState{FirstSeq: 1}, "a")
	assert.NoError(t, Detect(c))
	assert.True(t, c.Contradicts())
	c.Stream.State.FirstSeq = 8
	assert.False(t, c.Contradicts())
	assert.ErrorContains(t, Detect(c), "at least 6 unread")
}

func TestALimitForEachSubjectBeforeTheServerHasCounted(t *testing.T) {
	was := format.Position{Floor: 4, Delivered: 4, Seen: 4, Deliveries: 3}
	now := was
	now.Seen = 10
	c := change(was, now, jetstream.StreamState{FirstSeq: 1, LastSeq: 10, NumDeleted: 8, Deleted: []uint64{2, 3, 4, 5, 6, 7, 8, 9}}, "a", "b")
	c.Stream.Config.MaxMsgsPerSubject = 1
	_, err := DetectHidden(c, 10)
	assert.ErrorContains(t, err, "keeps 1 for each subject")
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
