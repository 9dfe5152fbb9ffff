package upload_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/upload"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const patience, tick = 20 * time.Second, 5 * time.Millisecond

type (
	none    = struct{}
	handler = func(context.Context, none, upload.File) (string, error)
)

var put = upload.Define[none, string]("topic:files,cmd:put")

func serves(handle handler) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := put.Add(h, handle)
		return err
	}
}

func digest(_ context.Context, _ none, file upload.File) (string, error) {
	sum := sha256.New()
	_, err := io.Copy(sum, file)
	return fmt.Sprintf("%s|%s|%d|%x", file.Name, file.ContentType, file.Size, sum.Sum(nil)), err
}

// bothWays gives a test a caller of a handler in the same host, and of one in another.
func bothWays(t *testing.T, test func(t *testing.T, callerOf func(handler) *core.Host)) {
	t.Parallel()
	t.Run("local", func(t *testing.T) {
		t.Parallel()
		test(t, func(handle handler) *core.Host { return patchbaytest.Host(t, serves(handle)) })
	})
	t.Run("remote", func(t *testing.T) {
		t.Parallel()
		test(t, func(handle handler) *core.Host {
			s := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
			s.Host(t, "files", serves(handle))
			return s.Host(t, "caller")
		})
	})
}

// endless counts what has been read of it.
type endless struct{ read atomic.Int64 }

func (e *endless) Read(p []byte) (int, error) {
	e.read.Add(int64(len(p)))
	return len(p), nil
}

func TestFilesArriveWhole(t *testing.T) {
	bothWays(t, func(t *testing.T, callerOf func(handler) *core.Host) {
		caller := callerOf(digest)
		for _, size := range []int{0, 1, 128 << 10, 128<<10 + 1, 1 << 20, 5<<20 + 7} {
			data := make([]byte, size)
			rand.New(rand.NewSource(1)).Read(data)
			file := upload.File{Reader: iotest.HalfReader(bytes.NewReader(data)), Name: "a b&ü\r\n.bin", ContentType: "x/y", Size: int64(size)}
			got, err := put.Act(t.Context(), caller, none{}, file)
			require.NoError(t, err)
			assert.Equal(t, fmt.Sprintf("%s|x/y|%d|%x", file.Name, size, sha256.Sum256(data)), got)
		}
	})
}

func TestTheCallerReadsOnlyAWindowAhead(t *testing.T) {
	bothWays(t, func(t *testing.T, callerOf func(handler) *core.Host) {
		var source endless
		const wanted, window = 8 << 20, 1 << 20
		caller := callerOf(func(_ context.Context, _ none, file upload.File) (string, error) {
			assert.Zero(t, source.read.Load(), "nothing is read before the handler reads")
			_, err := io.CopyN(io.Discard, file, wanted)
			assert.Eventually(t, func() bool { return source.read.Load() > wanted+window/2 }, patience, tick)
			return "enough", err
		})
		got, err := put.Act(t.Context(), caller, none{}, upload.File{Reader: &source})
		require.NoError(t, err)
		assert.Equal(t, "enough", got)
		assert.LessOrEqual(t, source.read.Load(), int64(wanted+window))
	})
}

func TestABrokenFileNeverLooksWhole(t *testing.T) {
	bothWays(t, func(t *testing.T, callerOf func(handler) *core.Host) {
		read := make(chan error, 1)
		caller := callerOf(func(_ context.Context, _ none, file upload.File) (string, error) {
			_, err := io.Copy(io.Discard, file)
			read <- err
			return "", err
		})
		for _, test := range []struct {
			file upload.File
			want error
		}{
			{upload.File{Reader: io.MultiReader(io.LimitReader(new(endless), 300<<10), iotest.ErrReader(io.ErrUnexpectedEOF))}, io.ErrUnexpectedEOF},
			{upload.File{Reader: strings.NewReader("abc"), Size: 4}, core.ErrInvalid},
			{upload.File{Reader: strings.NewReader("abc"), Size: 2}, core.ErrInvalid},
		} {
			_, err := put.Act(t.Context(), caller, none{}, test.file)
			assert.ErrorIs(t, err, test.want)
			assert.ErrorIs(t, <-read, upload.ErrIncomplete)
		}
	})
}

func TestOnlyUploadsAndUploadActionsFit(t *testing.T) {
	t.Parallel()
	h := patchbaytest.Host(t, serves(digest))
	err := h.Act(t.Context(), put.Pattern(), nil, nil)
	assert.ErrorIs(t, err, core.ErrInvalid)
	assert.True(t, core.NotRun(err))

	_, err = h.Add("topic:plain", func(context.Context, *core.Request) (any, error) { return nil, nil })
	require.NoError(t, err)
	assert.ErrorContains(t, upload.Act(t.Context(), h, "topic:plain", nil, upload.File{Reader: new(endless)}, nil), "takes no upload")
	assert.ErrorIs(t, upload.Act(t.Context(), h, put.Pattern(), nil, upload.File{}, nil), core.ErrInvalid)
	assert.ErrorContains(t, serves(digest)(patchbaytest.Host(t)), "before Start")
}

func TestAnActionAddedAfterStartAndASmallMaxPayload(t *testing.T) {
	t.Parallel()
	h := patchbaytest.NewServer(t, patchbaytest.Config("max_payload: 4096")).Host(t, "files")
	require.NoError(t, serves(digest)(h))
	got, err := put.Act(t.Context(), h, none{}, upload.File{Reader: bytes.NewReader(make([]byte, 100_000))})
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprintf("||0|%x", sha256.Sum256(make([]byte, 100_000))), got)
}

func TestOnlyTheHandlersStallingIsLimited(t *testing.T) {
	t.Parallel()
	const timeout = 150 * time.Millisecond
	h := patchbaytest.Start(t, core.Config{Timeout: timeout}, serves(func(ctx context.Context, _ none, file upload.File) (string, error) {
		_, timed := ctx.Deadline()
		assert.False(t, timed, "nested acts get the default deadline")
		if file.Name == "stall" {
			<-ctx.Done()
		}
		text, err := io.ReadAll(file)
		return string(text), err
	}))
	slow, w := io.Pipe()
	time.AfterFunc(7*timeout, func() {
		_, err := io.WriteString(w, "late")
		w.CloseWithError(err)
	})
	got, err := put.Act(t.Context(), h, none{}, upload.File{Reader: slow})
	require.NoError(t, err)
	assert.Equal(t, "late", got)
	_, err = put.Act(t.Context(), h, none{}, upload.File{Reader: new(endless), Name: "stall"})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestAHandlerThatReadsSlowlyHasNotStalled(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := patchbaytest.Host(t, serves(func(_ context.Context, _ none, file upload.File) (string, error) {
			for row := make([]byte, 1); ; <-time.After(time.Second) { // on the bubble's clock
				if _, err := file.Read(row); errors.Is(err, io.EOF) {
					return "imported", nil
				} else if err != nil {
					return "", err
				}
			}
		}))
		got, err := put.Act(t.Context(), h, none{}, upload.File{Reader: bytes.NewReader(make([]byte, 200))})
		require.NoError(t, err)
		assert.Equal(t, "imported", got)
	})
}

// The test plays the sender's part of the protocol.
func TestALostChunkAndASilentCallerAreNoticed(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	patchbaytest.Start(t, core.Config{Name: "files", Conn: s.Connect(t), Heartbeat: 600 * time.Millisecond}, serves(digest))
	caller, nc := s.Host(t, "caller"), s.Connect(t)
	for want, answer := range map[string]nats.Header{"chunk 1 is missing": {"Patchbay-End": {"1"}}, "the caller is gone": nil} {
		inbox := nc.NewInbox()
		_, err := nc.Subscribe(inbox, func(msg *nats.Msg) {
			if answer != nil {
				_ = msg.RespondMsg(&nats.Msg{Header: answer}) // the test may be over, and the connection closed
			}
		})
		require.NoError(t, errors.Join(err, nc.Flush()))
		offer := core.Header("Patchbay-Upload", url.Values{"inbox": {inbox}, "size": {"0"}}.Encode())
		err = caller.Act(t.Context(), put.Pattern(), nil, nil, core.Attach(upload.Kind), offer)
		assert.ErrorIs(t, err, upload.ErrIncomplete)
		assert.ErrorContains(t, err, want)
	}
}
