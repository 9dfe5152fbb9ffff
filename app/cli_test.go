package app

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/app/internal/survey"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func echoes(patterns ...string) patchbaytest.Setup {
	return func(host *core.Host) error {
		for _, pattern := range patterns {
			if _, err := host.Add(pattern, func(ctx context.Context, req *core.Request) (any, error) {
				if strings.Contains(string(req.Body), "fail") {
					return nil, core.NewError(409, "Conflict", "no\x1b[2J").WithDetails([]int{1})
				}
				return map[string]any{"got": json.RawMessage(req.Body), "user": core.Meta(ctx, "user")}, nil
			}); err != nil {
				return err
			}
		}
		return nil
	}
}

func serverFor(t *testing.T) *patchbaytest.Server {
	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	t.Setenv("NATS_URL", server.URL())
	return server
}

func TestAct(t *testing.T) {
	serverFor(t).Host(t, "echo", echoes("topic:echo,cmd:say"))
	const want = `{"got":{"topic":"echo","cmd":"say","n":9007199254740993},"user":"a=b,c"}`
	for _, p := range []*process{
		execute(t, nil, "act", "topic:echo,cmd:say", `{"n":9007199254740993}`, "--meta", "user=a=b,c"),
		launch(t, nil, "\ufeff{\"n\":9007199254740993}\r\n", "act", "topic:echo,cmd:say", "-", "--meta", "user=a=b,c", "--json"),
	} {
		assert.JSONEq(t, want, p.exits(0))
		assert.Contains(t, p.out.String(), "9007199254740993")
		assert.Empty(t, p.err.String())
	}
	for want, args := range map[string][]string{
		"prog: not found":         {"topic:echo"},
		"prog: unavailable":       {"topic:nobody"},
		"prog: invalid":           {"topic:echo,cmd:say", "{"},
		"standard input is empty": {"topic:echo,cmd:say", "-"},
		"prog: no\\x1b[2J\ndetails: [1]\n  from topic:echo,cmd:say (service echo, instance ": {"topic:echo,cmd:say,fail:true"},
		`{"error":{"code":409,"name":"Conflict"`:                                             {"topic:echo,cmd:say,fail:true", "--json"},
	} {
		p := execute(t, nil, append([]string{"act"}, args...)...)
		assert.Contains(t, p.exits(1), want)
		assert.Empty(t, p.out.String())
	}
}

func TestAnActThatSucceededIsNotFailedByItsCleanUp(t *testing.T) {
	serverFor(t).Host(t, "echo", echoes("topic:echo"))
	stuck := plugin[int]("stuck", func(host *core.Host) error {
		return host.Hook(core.Hook{Name: "stuck", Stop: func(context.Context) error { return context.DeadlineExceeded }})
	})
	stuck.InClients = true
	p := execute(t, []Option{Plugins(stuck)}, "act", "topic:echo")
	assert.Contains(t, p.exits(0), `"got"`)
	assert.Contains(t, p.err.String(), "did not disconnect cleanly")
}

func TestWrongUse(t *testing.T) {
	for want, args := range map[string][]string{
		`unknown command "rotues"; did you mean "routes"?`:   {"rotues"},
		`unknown command "explian"; did you mean "explain"?`: {"routes", "explian"},
		`unknown plugin "gret"; did you mean "greet"?`:       {"plugins", "gret"},
		`unknown command "bahs"; did you mean "bash"?`:       {"completion", "bahs"},
		"usage: prog act PATTERN [JSON|-]":                   {"act"},
		"unknown flag: --nope":                               {"run", "--nope"},
		"--meta takes key=value":                             {"act", "topic:a", "--meta", "x"},
	} {
		assert.Contains(t, execute(t, greeting, args...).exits(2), want)
	}
	assert.True(t, json.Valid([]byte(execute(t, nil, "act", "--json").exits(2))), "under --json, standard error is JSON alone")
}

func TestFlagsBeatTheEnvironmentWhichBeatsTheFile(t *testing.T) {
	var urls []string
	for _, word := range []string{"file", "environment", "flag"} {
		server := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
		server.Host(t, word, func(h *core.Host) error { return greetRoutes(h, &greeter{greetConfig{Word: word}}) })
		urls = append(urls, server.URL())
	}
	t.Setenv("PATCHBAY_CONFIG", configFile(t, "nats:\n  url: "+urls[0]))
	assert.Equal(t, "\"file\"\n", execute(t, nil, "act", "topic:greet").exits(0))
	t.Setenv("NATS_URL", urls[1])
	assert.Equal(t, "\"environment\"\n", execute(t, nil, "act", "topic:greet").exits(0))
	assert.Equal(t, "\"flag\"\n", execute(t, nil, "act", "topic:greet", "--server", urls[2]).exits(0))
}

func TestCredentialsInTheEnvironmentReplaceOtherFormsInTheFile(t *testing.T) {
	for _, c := range []struct{ env, file, want string }{
		{"NATS_SEED", "creds: /a", `{"seed":"****"}`},
		{"NATS_JWT", "seed: a", `{"jwt":"****","seed":"****"}`},
		{"NATS_CREDS", "jwt: a, seed: a", `{"creds":"/b"}`},
		{"NATS_CERT NATS_KEY", "tls: {key_store: /a, key_store_password: a}", `{"tls":{"cert":"/b","key":"/b"}}`},
	} {
		t.Run(c.env, func(t *testing.T) {
			for name := range strings.FieldsSeq(c.env) {
				t.Setenv(name, "/b")
			}
			path := configFile(t, "nats: {"+c.file+"}")
			assert.Contains(t, execute(t, nil, "validate", "--print", "--json", "-c", path).exits(0), `"nats":`+c.want)
		})
	}
}

func TestListenTakesNoEventFromTheService(t *testing.T) {
	got := make(chan struct{}, 5)
	serverFor(t).Host(t, "svc", func(host *core.Host) error {
		_, err := host.On("topic:news.eu,kind:a", func(context.Context, *core.Request) error { got <- struct{}{}; return nil })
		return err
	})
	opts := []Option{Name("svc")}
	listener := execute(t, opts, "listen", "topic:news.*,kind:a", "--count", "5", "--json")
	listener.logs("listening", 1)
	execute(t, opts, "publish", "topic:news.eu,kind:b").exits(0)
	for i := range 5 {
		assert.Empty(t, execute(t, opts, "publish", "topic:news.eu,kind:a", fmt.Sprintf(`{"n":%d}`, i)).exits(0))
	}
	lines := strings.Split(strings.TrimSpace(listener.exits(0)), "\n")
	require.Len(t, lines, 5)
	assert.Contains(t, lines[4], `"topic":"news.eu","message":{`)
	assert.Contains(t, lines[4], `"n":4`)
	assert.Eventually(t, func() bool { return len(got) == 5 }, patience, time.Millisecond)
}

func TestRoutes(t *testing.T) {
	server := serverFor(t)
	general := server.Host(t, "tax", echoes("topic:tax,cmd:rate"))
	server.Host(t, "tax", echoes("topic:tax,cmd:rate"))
	require.NoError(t, server.Host(t, "tax-de", echoes("topic:tax,cmd:rate,country:DE")).Stop(t.Context()))
	nc := server.Connect(t)
	plain, err := micro.AddService(nc, micro.Config{
		Name: "plain", Version: "1.0.0", Endpoint: &micro.EndpointConfig{Subject: "zip", Handler: micro.HandlerFunc(func(r micro.Request) { _ = r.Respond([]byte("text")) })},
	})
	require.NoError(t, err)
	require.NoError(t, nc.Flush())
	defer plain.Stop() //nolint:errcheck // the test is over
	require.NoError(t, general.Act(t.Context(), "topic:tax,cmd:rate", nil, nil))
	require.Error(t, general.Act(t.Context(), "topic:tax,cmd:rate,fail:true", nil, nil))
	assert.Equal(t, "\"text\"\n", execute(t, nil, "act", "topic:zip").exits(0))

	// Under the down service's own name, the commands must not release its route.
	opts := []Option{Name("tax-de")}
	var routes []survey.Route
	require.NoError(t, json.Unmarshal([]byte(execute(t, opts, "routes", "--json", "--wait", "1s").exits(0)), &routes))
	for i := range routes {
		assert.Equal(t, routes[i].Pattern == "topic:tax,cmd:rate", routes[i].P99 > 0)
		routes[i].Busy, routes[i].P50, routes[i].P99 = 0, 0, 0
	}
	assert.Equal(t, []survey.Route{
		{Topic: "tax", Pattern: "topic:tax,cmd:rate", Kind: "action", Service: "tax", State: "live", Replicas: 2, Calls: 2, Errors: 1, Versions: []string{"0.0.0"}, LastError: "409:Conflict"},
		{Topic: "tax", Pattern: "topic:tax,cmd:rate,country:DE", Kind: "action", Service: "tax-de", State: "reserved"},
		{Topic: "zip", Pattern: "topic:zip", Kind: "micro", Service: "plain", State: "live", Replicas: 1, Calls: 1, Versions: []string{"1.0.0"}},
	}, routes)
	table := execute(t, opts, "routes", "--topic", "tax").exits(0)
	assert.Regexp(t, `^PATTERN +KIND +SERVICE +STATE +REPLICAS +CALLS +ERRORS +MEAN +P50 +P99 +ACTIVE +VERSIONS +LAST ERROR\n`, table)
	assert.NotContains(t, table, "zip")

	for _, message := range []string{"topic:tax,cmd:rate,country:DE", `{"topic":"tax","cmd":"rate","country":"DE"}`} {
		assert.Regexp(t, `wins +topic:tax,cmd:rate,country:DE +tax-de \(down: calls fail\)\nloses +topic:tax,cmd:rate +tax +it fits, but`,
			execute(t, opts, "routes", "explain", message).exits(0))
	}
	assert.Contains(t, execute(t, opts, "routes", "explain", "topic:tax").exits(1), "no pattern fits")
	assert.Contains(t, execute(t, opts, "routes", "retire", "topic:tax,cmd:rate").exits(1), "is running")
	execute(t, opts, "act", "topic:tax,cmd:rate,country:DE").exits(1)
	execute(t, opts, "routes", "retire", "topic:tax,cmd:rate,country:DE").exits(0)
	execute(t, opts, "act", "topic:tax,cmd:rate,country:DE").exits(0)
}

func TestValidate(t *testing.T) {
	path := configFile(t, "name: a b\ntimout: 1s\nlog: {level: debgu}\nnats:\n  password: x\nplugins:\n  greet: {word: no-new}\n  gret:\n")
	assert.Equal(t, `prog: F:1: name: invalid: the name "a b" must be at most 128 letters, digits, - and _
prog: F:2: unknown key "timout"; did you mean "timeout"?
prog: F:3: log.level: unknown level "debgu"; did you mean "debug"?
prog: F:5: nats: password needs user
prog: F:7: plugins.greet: internal error: no-new
prog: F:8: plugins: unknown plugin "gret"; did you mean "greet"?
`, strings.ReplaceAll(execute(t, greeting, "validate", "-c", path).exits(1), path, "F"))

	writeFile(t, path, "plugins: {greet: {word: invalid}}")
	assert.Contains(t, execute(t, greeting, "validate", "-c", path).exits(1), ":1: plugins.greet: internal error: invalid")

	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	writeFile(t, path, "name: svc\nnats: {url: \"bob:hunter2@"+server.Addr().String()+"\", token: hunter2}\nplugins: {greet: {key: hunter2}}")
	assert.JSONEq(t, `{"valid":true,"name":"svc","routes":1,"plugins":["greet"]}`, execute(t, greeting, "validate", "-c", path, "--json").exits(0))
	shown := execute(t, greeting, "validate", "-c", path, "--print").exits(0)
	assert.Contains(t, shown, "key: '****'")
	assert.NotContains(t, shown, "hunter2")
	varz, err := server.Varz(nil)
	require.NoError(t, err)
	assert.Zero(t, varz.TotalConnections)
}

func TestPluginsVersionAndCompletion(t *testing.T) {
	opts := append([]Option{Available(plugin[int]("extra", nothing, "greet")), Settings(Config{Version: "1.2.3"})}, greeting...)
	text := execute(t, opts, "plugins").exits(0)
	assert.Contains(t, text, "extra (not enabled; needs greet)")
	assert.Regexp(t, `greet \(enabled\): Says a word\n.*KEY.*\n +word +text +hello +What to say.\n +shard +integer +Needs a restart.`, text)
	assert.Contains(t, execute(t, opts, "plugins", "greet", "--json").exits(0), `{"key":"word","type":"text","default":"hello","doc":"What to say."}`)
	assert.Contains(t, execute(t, opts, "plugins", "--schema", "--json").exits(0), `"greet":{"properties":{"word":`)
	assert.Contains(t, execute(t, opts, "version").exits(0), "prog 1.2.3 (Patchbay ")
	assert.Contains(t, execute(t, opts, "completion", "bash").exits(0), "__start_prog")
	assert.Contains(t, execute(t, opts, "__complete", "plugins", "gr").exits(0), "greet\n")
}

func TestPluginCommands(t *testing.T) {
	serverFor(t)
	report := func(name string) func(*flag.FlagSet) func(context.Context, core.Console) error {
		return func(flags *flag.FlagSet) func(context.Context, core.Console) error {
			most := flags.Int("most", 1, "a limit")
			return func(ctx context.Context, console core.Console) error {
				program, err := console.Program(ctx)
				if err != nil {
					return err
				}
				client, err := console.Client(ctx)
				if err != nil {
					return err
				}
				assert.Nil(t, program.Conn())
				assert.Empty(t, client.Routes())
				assert.NotEqual(t, program.Name(), client.Name())
				line := fmt.Sprint(name, console.Args(), *most, flags.NFlag(), len(program.Routes()), console.Config(), client.Config().Timeout)
				return console.Print(line, nil, [][]string{{line}})
			}
		}
	}
	tools := greetPlugin.With(greetConfig{Word: "hi"})
	tools.Commands = []core.Command{
		{Name: "tools", Sub: []core.Command{{Name: "show", Args: "A [B...]", Setup: report("show")}}},
		{Name: "act --left", Setup: report("left")}, {Name: "act --right", Setup: report("right")},
	}
	opts := []Option{Plugins(tools), Routes(greetRoutes)}
	assert.Equal(t, "show[a b c] 3 1 1 &{hi 0 } 10s\n", execute(t, opts, "tools", "show", "a", "b", "c", "--most", "3").exits(0))
	assert.Equal(t, "left[topic:a {}] 1 1 1 &{hi 0 } 2s\n", launch(t, opts, "{}", "act", "--left", "topic:a", "-", "--timeout", "2s").exits(0))
	assert.Equal(t, "right[topic:a] 4 2 1 &{hi 0 } 10s\n", execute(t, opts, "act", "--right", "--most=4", "topic:a").exits(0))
	assert.Contains(t, execute(t, opts, "tools", "show").exits(2), "tools show A [B...]")
	assert.Contains(t, execute(t, opts, "act", "--left", "--right", "topic:a").exits(2), "cannot be combined")
	assert.Contains(t, execute(t, opts, "act", "--most=2", "topic:a").exits(2), "--most needs --left or --right")

	tools.Commands = []core.Command{{Name: "run"}}
	assert.Contains(t, execute(t, []Option{Plugins(tools)}, "version").exits(1), `plugin "greet": there already is a command "run"`)
}

func TestAProgramsOwnCommands(t *testing.T) {
	hello := core.Command{Name: "hello", Args: "NAME", Setup: func(*flag.FlagSet) func(context.Context, core.Console) error {
		return func(_ context.Context, console core.Console) error {
			return console.Print(nil, nil, [][]string{console.Args()})
		}
	}}
	assert.Equal(t, "you\n", execute(t, []Option{Options(Commands(hello))}, "hello", "you").exits(0))
	assert.Contains(t, execute(t, []Option{Commands(hello, hello)}, "version").exits(1), `app.Commands: there already is a command "hello"`)
}
