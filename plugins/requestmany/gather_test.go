package requestmany_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

var whoIs = core.Define[upTo, string]("topic:tax,cmd:who")

func tells(t *testing.T, n node, opts ...core.RouteOption) *core.Route {
	return added(t)(whoIs.Add(n.host, func(ctx context.Context, _ upTo) (string, error) {
		assert.Equal(t, requestmany.KindGather, core.RequestFrom(ctx).Kind)
		return n.host.ID(), nil
	}, opts...))
}

// sorted splits a gather into who answered, who failed and how it ended.
func sorted(t *testing.T, answers iter.Seq2[requestmany.Answer[string], error]) (ids []string, failures map[string]error, last error) {
	failures = map[string]error{}
	for answer, err := range answers {
		require.NoError(t, last, "nothing follows the last error")
		switch {
		case answer.Instance.ID == "":
			last = err
		case err != nil:
			failures[answer.Instance.Service] = err
		default:
			assert.Equal(t, answer.Instance.ID, answer.Value)
			ids = append(ids, answer.Value)
		}
	}
	return ids, failures, last
}

func TestGatherAsksEveryInstance(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	caller := join(t, s, "caller")
	var want []string
	for i := range 6 {
		n := join(t, s, fmt.Sprint("tax-", i%2))
		tells(t, n)
		want = append(want, n.host.ID())
		ids, failures, err := sorted(t, requestmany.Gather(t.Context(), caller.Many, whoIs, upTo{}))
		require.NoError(t, err)
		require.Empty(t, failures)
		require.ElementsMatch(t, want, ids)
	}
	added(t)(s.Host(t, "general").Add("topic:tax", func(context.Context, *core.Request) (any, error) { return nil, errDisk }))
	added(t)(s.Host(t, "unfit").Add("topic:tax,cmd:other", func(context.Context, *core.Request) (any, error) { return nil, errDisk }))
	dead := join(t, s, "dead")
	tells(t, dead)
	tells(t, caller, core.Local())
	eventually(t, func() bool {
		listed, _ := caller.host.Instances(t.Context(), whoIs.Pattern(), nil)
		return len(listed) == 8
	})
	clients := s.NumClients()
	dead.host.Conn().Close()
	eventually(t, func() bool { return s.NumClients() < clients })

	ids, failures, err := sorted(t, requestmany.Gather(t.Context(), caller.Many, whoIs, upTo{}))
	require.NoError(t, err)
	assert.ElementsMatch(t, append(want, caller.host.ID()), ids)
	assert.Len(t, failures, 2)
	require.ErrorIs(t, failures["general"], errDisk)
	require.ErrorIs(t, failures["dead"], core.ErrUnavailable)

	ids, _, err = sorted(t, requestmany.Gather(t.Context(), caller.Many, whoIs, upTo{}, core.Attach(driver.External)))
	require.NoError(t, err)
	assert.ElementsMatch(t, want, ids)
}

func TestGatherNamesWhoDidNotAnswer(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	quick, slow, impatient := join(t, s, "quick"), join(t, s, "slow"), join(t, s, "impatient")
	tells(t, quick)
	cancelled := make(chan error, 3)
	added(t)(whoIs.Add(slow.host, func(ctx context.Context, _ upTo) (string, error) {
		<-ctx.Done()
		cancelled <- ctx.Err()
		return "", ctx.Err()
	}))
	added(t)(whoIs.Add(impatient.host, func(context.Context, upTo) (string, error) { return "", context.DeadlineExceeded }))
	caller := start(t, core.Config{Conn: s.Connect(t), Timeout: time.Second}, requestmany.Config{})

	timed, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	for _, ctx := range []context.Context{timed, t.Context()} {
		ids, failures, err := sorted(t, requestmany.Gather(ctx, caller.Many, whoIs, upTo{}))
		assert.Equal(t, []string{quick.host.ID()}, ids)
		assert.Contains(t, failures, "impatient")
		require.ErrorIs(t, err, requestmany.ErrTruncated)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "slow "+slow.host.ID())
		missing, _ := errors.AsType[*requestmany.MissingError](err)
		assert.Equal(t, []core.Instance{{ID: slow.host.ID(), Service: "slow"}}, missing.Instances)
		require.ErrorIs(t, await(t, cancelled), context.DeadlineExceeded)
	}

	for answer, err := range requestmany.Gather(t.Context(), caller.Many, whoIs, upTo{}, core.Timeout(time.Hour)) {
		require.NotZero(t, answer.Instance, "%v", err)
		eventually(t, func() bool { return slow.host.Routes()[0].Stats().Active == 1 })
		break
	}
	eventually(t, func() bool { return slow.host.Routes()[0].Stats().Active == 0 })
}

func TestGatherFromNobodyIsAnError(t *testing.T) {
	t.Parallel()
	s := documentedServer(t)
	caller := setting{}.start(t, "fast", login(t, s, "fast"))
	gather := func(from node, pattern string) error {
		_, err := collect(from.Gather(t.Context(), pattern, nil))
		return err
	}
	require.ErrorIs(t, gather(caller, whoIs.Pattern()), core.ErrUnavailable)
	require.ErrorIs(t, gather(caller, "cmd:who"), core.ErrInvalid)

	service := setting{}.start(t, "tax", login(t, s, "tax"))
	tells(t, service)
	eventually(t, func() bool { return gather(caller, whoIs.Pattern()) == nil })
	require.ErrorIs(t, gather(caller, "topic:tax,cmd:none"), core.ErrNotFound)
	require.ErrorIs(t, gather(setting{}.start(t, "least", login(t, s, "least")), whoIs.Pattern()), core.ErrForbidden)

	require.NoError(t, service.host.Stop(t.Context()))
	require.ErrorIs(t, gather(caller, whoIs.Pattern()), core.ErrUnavailable)
	require.ErrorContains(t, gather(caller, whoIs.Pattern()), `service "tax"`)
}

func TestGatherWithoutNATS(t *testing.T) {
	t.Parallel()
	n := start(t, core.Config{Name: "tax"}, requestmany.Config{})
	tells(t, n)
	got, err := collect(n.Gather(t.Context(), whoIs.Pattern(), nil))
	require.NoError(t, err)
	assert.Equal(t, []requestmany.Answer[json.RawMessage]{
		{Instance: core.Instance{ID: n.host.ID(), Service: "tax"}, Value: json.RawMessage(`"` + n.host.ID() + `"`)},
	}, got)
}
