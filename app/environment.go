package app

import (
	"cmp"
	"os"

	"github.com/patchbay-go/patchbay/app/internal/cli"
	"github.com/patchbay-go/patchbay/connect"
)

// override lays the environment, and then the flags, over c. It returns the NATS context to use.
func (c *Config) override(f cli.Flags) (natsContext string) {
	fromEnv(&c.Name, "PATCHBAY_NAME")
	fromEnv(&c.Log.Level, "PATCHBAY_LOG_LEVEL")
	fromEnv(&c.Log.Format, "PATCHBAY_LOG_FORMAT")

	n := &c.NATS
	natsContext = cmp.Or(f.Context, os.Getenv("NATS_CONTEXT"))
	if natsContext != "" && n.URL != "" {
		*n = connect.Config{} // it describes another server, and its credentials are for that one
	}
	if f.Context != "" && f.Server == "" && os.Getenv("NATS_URL") != "" {
		return natsContext // the context's plugin knows whether the variables are for its server
	}
	// A key in the environment replaces the file's, whatever their forms.
	if cmp.Or(os.Getenv("NATS_CREDS"), os.Getenv("NATS_NKEY")) != "" {
		n.Creds, n.NKey, n.JWT, n.Seed = "", "", "", ""
	}
	if cmp.Or(os.Getenv("NATS_JWT"), os.Getenv("NATS_SEED")) != "" {
		n.Creds, n.NKey = "", "" // the file may have the other of the two
	}
	if os.Getenv("NATS_CERT") != "" {
		n.TLS.KeyStore, n.TLS.KeyStorePassword = "", ""
	}
	fromEnv(&n.URL, "NATS_URL")
	fromEnv(&n.User, "NATS_USER")
	fromEnv(&n.Password, "NATS_PASSWORD")
	fromEnv(&n.Token, "NATS_TOKEN")
	fromEnv(&n.Creds, "NATS_CREDS")
	fromEnv(&n.NKey, "NATS_NKEY")
	fromEnv(&n.JWT, "NATS_JWT")
	fromEnv(&n.Seed, "NATS_SEED")
	fromEnv(&n.TLS.CA, "NATS_CA")
	fromEnv(&n.TLS.Cert, "NATS_CERT")
	fromEnv(&n.TLS.Key, "NATS_KEY")
	n.URL = cmp.Or(f.Server, n.URL)
	return natsContext
}

func fromEnv[T ~string](setting *T, variable string) {
	*setting = cmp.Or(T(os.Getenv(variable)), *setting)
}
