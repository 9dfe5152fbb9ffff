package wire

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

func readAll(data []byte) (frames []Frame, err error) {
	r := NewReader(data, Calls)
	for f := (Frame{}); r.Next(&f); {
		frames = append(frames, f)
	}
	return frames, r.Err
}

var samples = []Frame{
	{ID: 1, Body: []byte(`{}`)},
	{
		ID: 1 << 63, Kind: 255, Depth: 255, Pinned: true, Only: 1<<64 - 1, Timeout: 1 << 62, Meta: "a=b", Aim: "topic:t", Reply: "r",
		Header: nats.Header{"K": {"1", ""}}, Body: []byte{},
	},
}

func TestFramesSurviveAndStayWithinOverhead(t *testing.T) {
	data := samples[1].Append(samples[0].Append([]byte{Calls}))
	frames, err := readAll(data)
	require.NoError(t, err)
	require.Equal(t, samples, frames)
	_, err = readAll(data[:len(data)-1])
	require.ErrorIs(t, err, ErrMalformed)

	f := samples[1]
	require.LessOrEqual(t, len(f.Append(nil)), f.Size()+Overhead)
	require.LessOrEqual(t, (&nats.Msg{Header: f.CallHeader()}).Size(), f.Size()+Overhead)
}

func FuzzFrames(f *testing.F) {
	for _, s := range samples {
		f.Add(s.Append([]byte{Calls}))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		frames, _ := readAll(data)
		again := []byte{Calls}
		for _, frame := range frames {
			again = frame.Append(again)
		}
		reread, err := readAll(again)
		require.NoError(t, err)
		require.Equal(t, frames, reread)
	})
}

func FuzzHeaders(f *testing.F) {
	f.Add("250ms", "3", "1")
	f.Add("-1s", "256", "x")
	f.Fuzz(func(t *testing.T, timeout, depth, kind string) {
		var first, second Frame
		if first.ReadCall(&nats.Msg{Header: nats.Header{HeaderTimeout: {timeout}, HeaderDepth: {depth}, HeaderKind: {kind}}}) != nil {
			return
		}
		require.NoError(t, second.ReadCall(&nats.Msg{Header: first.CallHeader()}))
		require.LessOrEqual(t, (first.Timeout - second.Timeout).Abs(), time.Microsecond)
		require.Equal(t, [2]byte{first.Depth, first.Kind}, [2]byte{second.Depth, second.Kind})
	})
}
