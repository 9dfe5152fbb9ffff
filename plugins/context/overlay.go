package natscontext

import (
	"fmt"
	"os"
	"reflect"
	"time"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
)

// environment returns the settings in the CLI's variables.
func environment() (connect.Config, error) {
	secret := func(name string) core.Secret { return core.Secret(os.Getenv(name)) }
	path := func(name string) core.Path { return core.Path(os.Getenv(name)) }
	cfg := connect.Config{
		URL: os.Getenv("NATS_URL"), SocksProxy: os.Getenv("NATS_SOCKS_PROXY"),
		User: os.Getenv("NATS_USER"), Password: secret("NATS_PASSWORD"), Token: secret("NATS_TOKEN"),
		Creds: path("NATS_CREDS"), NKey: path("NATS_NKEY"), JWT: secret("NATS_JWT"), Seed: secret("NATS_SEED"),
		TLS: connect.TLS{Cert: path("NATS_CERT"), Key: path("NATS_KEY"), CA: path("NATS_CA")},
	}
	if text := os.Getenv("NATS_TIMEOUT"); text != "" {
		var err error
		if cfg.ConnectTimeout, err = time.ParseDuration(text); err != nil {
			return cfg, fmt.Errorf("NATS_TIMEOUT %q is not a duration, such as 5s", text)
		}
	}
	return cfg, nil
}

// overlay returns base with each field that over sets replaced.
func overlay(base, over connect.Config) connect.Config {
	if over.TLS.KeyStore != "" {
		base.TLS.Cert, base.TLS.Key = "", ""
	}
	overlayFields(reflect.ValueOf(&base).Elem(), reflect.ValueOf(over))
	return base
}

func overlayFields(base, over reflect.Value) {
	for i := range over.NumField() {
		if field := over.Field(i); field.Kind() == reflect.Struct {
			overlayFields(base.Field(i), field)
		} else if !field.IsZero() {
			base.Field(i).Set(field)
		}
	}
}

// overrides returns what beats a context: the given settings, then the environment.
func overrides(env, given connect.Config) connect.Config {
	cfg := overlay(env, given)
	if cfg.User != "" && cfg.Password == "" {
		cfg.User, cfg.Token = "", core.Secret(cfg.User)
	}
	return cfg
}
