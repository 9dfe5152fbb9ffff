package validate_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/validate"
)

func accept(context.Context, *core.Request) (any, error) { return nil, nil }

func checking(t *testing.T) *core.Host {
	return patchbaytest.Host(t, func(h *core.Host) error {
		_, err := validate.New(h, validate.Config{})
		return err
	})
}

func TestAddressesAndNames(t *testing.T) {
	t.Parallel()
	h := checking(t)
	_, err := h.Add("topic:t", accept, validate.Request(`{"properties":{"e":{"format":"email"},"i":{"format":"idn-email"},"h":{"format":"idn-hostname"}}}`))
	require.NoError(t, err)
	for text, fields := range map[string]string{
		"a.b+c@Example.com": "ei", `"a b@\""@example.com`: "ei", "a@[127.0.0.1]": "ei", "a@[IPv6:::1]": "ei", "a@localhost": "ei",
		"müller@bücher.example": "i", "실례@실례.테스트": "i", "bücher.example": "h", "example.com.": "h", "xn--bcher-kva.example": "h",
		"": "", "@example.com": "", "a@": "", "a..b@example.com": "", ".a@example.com": "", "a b@example.com": "", "a@example.com.": "",
		"\"a\r\nBcc: b\"@example.com": "", "a@example.com\n": "", "A <a@example.com>": "", "a@[::1]": "", "a@-example.com": "", "a\u00a0b@example.com": "",
		"a..b": "", "a_b.example": "", "a b": "", "-ü.example": "", strings.Repeat("ü", 70): "", strings.Repeat("a", 65) + "@example.com": "",
	} {
		for _, field := range strings.Split("eih", "") {
			err := h.Act(t.Context(), "topic:t", map[string]string{field: text}, nil)
			assert.Equal(t, strings.Contains(fields, field), err == nil, "%q in %s: %v", text, field, err)
		}
	}
	assert.ErrorContains(t, h.Act(t.Context(), "topic:t", core.Raw("{\"x\":\"M\xfcller\"}"), nil), "not UTF-8")
}

func TestAPayloadsOwnTopicIsChecked(t *testing.T) {
	t.Parallel()
	h := checking(t)
	_, err := h.Add("topic:closed", accept, validate.Request(`{"additionalProperties":false}`))
	require.NoError(t, err)
	_, err = core.Define[struct{}, any]("topic:hook", validate.Request(`{"required":["topic"],"properties":{"topic":{"enum":["hook","order"]}}}`)).
		Add(h, func(context.Context, struct{}) (any, error) { return nil, nil })
	require.NoError(t, err)
	for _, test := range []struct {
		topic, body string
		fits        bool
	}{
		{"closed", `{}`, true}, {"closed", `{"topic":"closed"}`, true}, {"closed", `{"topic":"order"}`, false}, {"closed", `{"topic":{}}`, false},
		{"hook", `{"a":1}`, true}, {"hook", `{"topic":"order"}`, true}, {"hook", `{"topic":"other"}`, false},
	} {
		err := h.Act(t.Context(), "topic:"+test.topic, core.Raw(test.body), nil)
		assert.Equal(t, test.fits, err == nil, "%v: %v", test, err)
	}
}

func TestAGivenSchemaNeedsThePlugin(t *testing.T) {
	t.Parallel()
	const refusal = `needs the plugin "validate"`
	for _, given := range []core.Option{validate.Request(`{}`), validate.Reply(`{}`)} {
		h, err := core.New(core.Config{Logger: patchbaytest.Logger(t)})
		require.NoError(t, err)
		_, err = h.Add("topic:t", accept, given)
		require.NoError(t, err, "the plugin may still come")
		assert.ErrorContains(t, h.Driver().Check(), refusal)
		assert.ErrorContains(t, h.Start(t.Context()), refusal)

		h = patchbaytest.Host(t)
		_, err = h.Add("topic:t", accept, given)
		assert.ErrorContains(t, err, refusal)
		_, err = h.Add("topic:t", accept)
		require.NoError(t, err)
		assert.NoError(t, h.Act(t.Context(), "topic:t", nil, nil, given), "a caller needs no plugin")
	}
}
