package app

import (
	"cmp"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/app/internal/settings"
	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
)

// Config is a config file without its plugins. The zero value is the default.
type Config struct {
	Name        string `json:"name" reload:"restart" default:"the program's file name" doc:"The service's name, which its replicas share: letters, digits, - and _."`
	Version     string `json:"version" default:"0.0.0" doc:"The service's semantic version, for discovery."`
	Description string `json:"description" doc:"Shown in discovery."`

	NATS connect.Config `json:"nats" reload:"restart" doc:"The connection."`

	Timeout     time.Duration `json:"timeout" default:"10s" doc:"Deadline of a call whose context has none."`
	Limits      core.Limits   `json:"limits" doc:"Bounds for each route that has none of its own."`
	Heartbeat   time.Duration `json:"heartbeat" default:"3s" doc:"Time between signs of life to a topic's other hosts, which give up after three."`
	TopicOnly   bool          `json:"topic_only" doc:"Send every call as a message of its own on its topic subject."`
	HideSchemas bool          `json:"hide_schemas" doc:"Keep the schemas of the routes' Go types out of discovery."`

	Weight             *int `json:"weight" default:"100" doc:"This replica's share of the calls to each action, from 0 to 10,000."`
	TapBodies          bool `json:"tap_bodies" doc:"Let a tap that asks see the payloads, results and error messages of this service."`
	EventTokens        bool `json:"event_tokens" doc:"Send the caller's token with every event that a handler publishes."`
	ForgetReservations bool `json:"forget_reservations" doc:"Keep reservations out of JetStream, so that they last only while a host or a caller remembers them."`

	StartTimeout time.Duration `json:"start_timeout" default:"30s" doc:"Time for run to start or reload, which includes waiting for a server. In Module, only to connect."`
	StopTimeout  time.Duration `json:"stop_timeout" default:"25s" doc:"Time for run to drain, after which calls are abandoned."`

	Log LogConfig `json:"log" doc:"The log, on standard error."`
}

// LogConfig describes the log.
type LogConfig struct {
	Level  string `json:"level" default:"info" doc:"debug, info, warn or error."`
	Format string `json:"format" default:"text" reload:"restart" doc:"text or json."`
}

func (c Config) startTimeout() time.Duration { return cmp.Or(c.StartTimeout, 30*time.Second) }

// The default ends before the 30 s after which Kubernetes kills a pod.
func (c Config) stopTimeout() time.Duration { return cmp.Or(c.StopTimeout, 25*time.Second) }

// check reports each setting that cannot work.
func (c Config) check(file *settings.File) {
	// The rules are core's, so each setting is tried on a host of its own.
	try := func(key string, config core.Config) {
		_, err := core.New(config)
		file.Report(key, err)
	}
	try("name", core.Config{Name: c.Name})
	try("version", core.Config{Version: c.Version})
	try("limits", core.Config{Limits: c.Limits})
	try("weight", core.Config{Weight: c.Weight})
	file.Report("timeout", notNegative(c.Timeout))
	file.Report("heartbeat", notNegative(c.Heartbeat))
	file.Report("start_timeout", notNegative(c.StartTimeout))
	file.Report("stop_timeout", notNegative(c.StopTimeout))
	file.Report("log.level", oneOf("level", c.Log.Level, "debug", "info", "warn", "error"))
	file.Report("log.format", oneOf("format", c.Log.Format, "text", "json"))
	file.Report("nats", c.NATS.Validate())
}

func notNegative(d time.Duration) error {
	if d < 0 {
		return errors.New("cannot be negative")
	}
	return nil
}

func oneOf(noun, value string, valid ...string) error {
	if value == "" || slices.Contains(valid, strings.ToLower(value)) {
		return nil
	}
	return settings.Unknown(noun, value, valid)
}

func (c LogConfig) level() (level slog.Level) {
	_ = level.UnmarshalText([]byte(cmp.Or(c.Level, "info"))) // checked on loading
	return level
}

func (c LogConfig) logger(w io.Writer, level slog.Leveler) *slog.Logger {
	opts := &slog.HandlerOptions{Level: level}
	if strings.EqualFold(c.Format, "json") {
		return slog.New(slog.NewJSONHandler(w, opts))
	}
	return slog.New(slog.NewTextHandler(w, opts))
}
