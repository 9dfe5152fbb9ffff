package outbox

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

// Dialect is a database's SQL.
type Dialect string

// The dialects.
const (
	Postgres Dialect = "postgres"
	SQLite   Dialect = "sqlite"
)

// Config is the plugin's settings. It needs a Dialect, and either DB or a Driver with a DSN.
type Config struct {
	// DB is borrowed: the plugin never closes it.
	DB      *sql.DB     `json:"-"`
	Dialect Dialect     `json:"dialect" doc:"The database's SQL: postgres or sqlite."`
	Driver  string      `json:"driver" doc:"A database/sql driver that the program links, if its code gives no DB."`
	DSN     core.Secret `json:"dsn" doc:"What that driver opens."`

	Prefix   string        `json:"prefix" default:"patchbay_" doc:"Starts the names of the two tables."`
	Migrated bool          `json:"migrated" doc:"Leaves making the tables to your migrations. The command outbox schema prints them."`
	Poll     time.Duration `json:"poll" default:"250ms" doc:"How often an idle replica looks for events that another has left."`
	Remember time.Duration `json:"remember" default:"168h" doc:"How long a handled event is remembered, so that a copy of it has no effect."`
}

var prefixForm = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,39}$`)

func (c Config) withDefaults() (Config, error) {
	c.Poll, c.Remember = cmp.Or(c.Poll, 250*time.Millisecond), cmp.Or(c.Remember, 7*24*time.Hour)
	var err error
	switch {
	case c.Poll < 0 || c.Remember < 0:
		err = errors.New("poll and remember cannot be negative")
	case (c.DB == nil) == (c.Driver == ""):
		err = errors.New("give either DB in code, or the settings driver and dsn")
	case c.DB == nil && !slices.Contains(sql.Drivers(), c.Driver):
		err = fmt.Errorf("the program links no database/sql driver %q; it has %q", c.Driver, sql.Drivers())
	}
	return c, err
}

// Schema returns the statements that make the tables, for your migrations. It reads Dialect and Prefix.
func (c Config) Schema() (string, error) {
	q, err := c.queries()
	return q.schema, err
}
