// Package control lets a plugin inspect and steer the program that runs its host,
// without linking package app.
package control

import (
	"context"
	"log/slog"

	"github.com/patchbay-go/patchbay/core"
)

// Program decorates each host that the command run serves. It is safe for concurrent use.
type Program interface {
	// Settings returns the host's configuration as maps, lists and scalars, with secrets masked.
	Settings() any
	// Reload reads the config file again, as SIGHUP does. It returns the keys that changed once
	// the new host serves, and does not wait for the old one to drain. Ending ctx does not stop it.
	Reload(ctx context.Context) (changed []string, err error)
	// Reloads counts the reloads since the process started.
	Reloads() (done, refused int64)
	// LogLevel returns the level of the log, which each reload sets anew.
	// It is nil if the program brings a logger of its own.
	LogLevel() *slog.LevelVar
}

// From returns the program that runs a host. There is none under app.Module or without package app.
func From(host *core.Host) (Program, bool) { return core.Decoration[Program](host) }
