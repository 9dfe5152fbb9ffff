package outbox

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// queries is one dialect's SQL. Lists are passed as JSON, so that each statement has one text.
type queries struct {
	schema string
	// lockSchema keeps replicas from making the tables at once, and lead keeps
	// them from relaying at once. Both hold for a transaction, and SQLite has neither.
	lockSchema, lead string

	exists                    string
	insert, insertKeyed       string // id, subject, key, context, body
	waiting, next, remove     string
	markHandled, pruneHandled string
}

func (c Config) queries() (queries, error) {
	prefix := cmp.Or(c.Prefix, "patchbay_")
	if !prefixForm.MatchString(prefix) {
		return queries{}, errors.New("prefix must be at most 40 small letters, digits and _, and not start with a digit")
	}
	named := strings.NewReplacer("{outbox}", prefix+"outbox", "{inbox}", prefix+"inbox").Replace
	q := queries{
		exists:  named(`SELECT 1 FROM {outbox}, {inbox} WHERE 1 = 0`),
		waiting: named(`SELECT seq FROM {outbox} ORDER BY seq LIMIT 1`),
	}
	switch c.Dialect {
	case Postgres:
		q.schema = named(postgresSchema)
		q.lockSchema = named(`SELECT pg_advisory_xact_lock(hashtextextended('{outbox} schema', 0))`)
		// The server ends a relay that hangs. A removal that is lost only sends events again.
		q.lead = named(`SELECT pg_try_advisory_xact_lock(hashtextextended('relay', '{outbox}'::regclass::oid::bigint))
			FROM set_config('idle_in_transaction_session_timeout', '30s', true) AS a, set_config('synchronous_commit', 'off', true) AS b`)
		q.insert = named(`INSERT INTO {outbox} (id, subject, order_key, context, body) VALUES ($1, $2, $3, $4, $5)`)
		// With the key's lock, the order of its numbers is the order of its commits.
		q.insertKeyed = named(`INSERT INTO {outbox} (id, subject, order_key, context, body) SELECT $1::text, $2::text, $3::text, $4::text, $5::bytea
			FROM pg_advisory_xact_lock(hashtextextended('key ' || $3::text, '{outbox}'::regclass::oid::bigint))`)
		q.next = named(`SELECT seq, id, subject, order_key, context, body FROM {outbox}
			WHERE order_key <> ALL (ARRAY(SELECT json_array_elements_text($1::text::json))) ORDER BY seq LIMIT $2`)
		q.remove = named(`DELETE FROM {outbox} WHERE seq = ANY (ARRAY(SELECT json_array_elements_text($1::text::json)::bigint))`)
		q.markHandled = named(`INSERT INTO {inbox} (consumer, id) VALUES ($1, $2) ON CONFLICT DO NOTHING`)
		q.pruneHandled = named(`DELETE FROM {inbox} WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM {inbox} WHERE handled_at < now() - make_interval(secs => $1) LIMIT $2 FOR UPDATE SKIP LOCKED))`)
	case SQLite:
		q.schema = named(sqliteSchema)
		q.insert = named(`INSERT INTO {outbox} (id, subject, order_key, context, body) VALUES (?, ?, ?, ?, ?)`)
		q.insertKeyed = q.insert // there is one writer at a time
		q.next = named(`SELECT seq, id, subject, order_key, context, body FROM {outbox}
			WHERE order_key NOT IN (SELECT value FROM json_each(?)) ORDER BY seq LIMIT ?`)
		q.remove = named(`DELETE FROM {outbox} WHERE seq IN (SELECT value FROM json_each(?))`)
		q.markHandled = named(`INSERT INTO {inbox} (consumer, id) VALUES (?, ?) ON CONFLICT DO NOTHING`)
		q.pruneHandled = named(`DELETE FROM {inbox} WHERE rowid IN (SELECT rowid FROM {inbox} WHERE handled_at < unixepoch() - 1 - ? LIMIT ?)`)
	default:
		return q, fmt.Errorf("dialect must be %s or %s", Postgres, SQLite)
	}
	return q, nil
}

const postgresSchema = `CREATE TABLE IF NOT EXISTS {outbox} (
  seq       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  id        text  NOT NULL,
  subject   text  NOT NULL,
  order_key text  NOT NULL,
  context   text  NOT NULL,
  body      bytea
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
CREATE TABLE IF NOT EXISTS {inbox} (
  consumer   text NOT NULL,
  id         text NOT NULL,
  handled_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (consumer, id)
);
CREATE INDEX IF NOT EXISTS {inbox}_handled_at ON {inbox} (handled_at);
`

// Without AUTOINCREMENT a number is used again, and a second relay could remove the new event for the old.
const sqliteSchema = `CREATE TABLE IF NOT EXISTS {outbox} (
  seq       INTEGER PRIMARY KEY AUTOINCREMENT,
  id        TEXT NOT NULL,
  subject   TEXT NOT NULL,
  order_key TEXT NOT NULL,
  context   TEXT NOT NULL,
  body      BLOB
);
CREATE TABLE IF NOT EXISTS {inbox} (
  consumer   TEXT NOT NULL,
  id         TEXT NOT NULL,
  handled_at INTEGER NOT NULL DEFAULT (unixepoch()),
  PRIMARY KEY (consumer, id)
);
CREATE INDEX IF NOT EXISTS {inbox}_handled_at ON {inbox} (handled_at);
`
