package wire

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
)

func readAll(data []byte) (messages []driver.Message, err error) {
	r, head := NewReader(data, Calls), Head{}
	for m := (driver.Message{}); r.Next(&head, &m); {
		if head.Finish(&m, 0) == nil {
			if len(m.Header) == 0 {
				m.Header = nil
			}
			messages = append(messages, m)
		}
	}
	return messages, r.Err
}

func writeAll(messages ...driver.Message) []byte {
	data := []byte{Calls}
	for _, m := range messages {
		data = AppendCall(data, 1<<63, &m, 0, Version)
	}
	return data
}

var samples = []driver.Message{
	{Body: []byte(`{}`), Reach: driver.Actions | driver.OtherHosts},
	{
		Kind: driver.NewKind("feed", driver.LongLived), Depth: 64, Named: 64, Reach: driver.Actions, Only: 1<<64 - 1, Deadline: clock.Forever,
		Meta: "a=b", RelayedFor: "topic:t", Reply: "r", Header: nats.Header{"K": {"1", ""}}, Body: []byte{},
	},
}

func TestFramesSurviveAndStayWithinOverhead(t *testing.T) {
	data := writeAll(samples...)
	messages, err := readAll(data)
	require.NoError(t, err)
	require.Equal(t, samples, messages)
	_, err = readAll(data[:len(data)-1])
	require.ErrorIs(t, err, ErrMalformed)

	m := samples[1]
	require.LessOrEqual(t, len(writeAll(m)), Size(&m)+Overhead)
	require.LessOrEqual(t, (&nats.Msg{Header: CallHeader(&m, 0)}).Size(), Size(&m)+Overhead)
}

func TestAFrameHasOnlyTheFieldsOfItsReadersVersion(t *testing.T) {
	m := driver.Message{Named: 1, Body: []byte("{}"), Reach: driver.External}
	require.Equal(t, []byte{0, 0, 0, 7, 0, 2, '{', '}'}, AppendCall(nil, 7, &m, 0, 0))
}

func FuzzFrames(f *testing.F) {
	for _, s := range samples {
		f.Add(writeAll(s))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		messages, _ := readAll(data)
		reread, err := readAll(writeAll(messages...))
		require.NoError(t, err)
		require.Equal(t, messages, reread)
	})
}

func FuzzHeaders(f *testing.F) {
	f.Add("250ms", "3", "1", "")
	f.Add("1h", "1", "5", "feed 3")
	f.Add("-1s", "256", "x", "")
	f.Fuzz(func(t *testing.T, timeout, depth, kind, name string) {
		var first, second driver.Message
		header := nats.Header{HeaderTimeout: {timeout}, HeaderDepth: {depth}, HeaderKind: {kind}, headerKindName: {name}}
		if ReadCall(&first, &nats.Msg{Reply: "r", Header: header}) != nil {
			return
		}
		require.NoError(t, ReadCall(&second, &nats.Msg{Reply: "r", Header: CallHeader(&first, clock.Now())}))
		require.LessOrEqual(t, (first.Deadline - second.Deadline).Abs(), time.Minute)
		require.Equal(t, []any{first.Depth, first.Kind}, []any{second.Depth, second.Kind})
	})
}
