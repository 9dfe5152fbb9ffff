package embedded

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
)

// logger passes nats-server's log to slog. Its notices are many, so they are debug lines.
type logger struct {
	log *slog.Logger
	// fatal takes the first error for which nats-server would exit the process.
	fatal chan error
}

func (l logger) print(level slog.Level, format string, args []any) {
	if ctx := context.Background(); l.log.Enabled(ctx, level) {
		l.log.Log(ctx, level, fmt.Sprintf(format, args...))
	}
}

func (l logger) Noticef(format string, args ...any) { l.print(slog.LevelDebug, format, args) }
func (l logger) Debugf(format string, args ...any)  { l.print(slog.LevelDebug, format, args) }
func (l logger) Errorf(format string, args ...any)  { l.print(slog.LevelError, format, args) }

// Tracef drops traces, which hold payloads.
func (logger) Tracef(string, ...any) {}

func (l logger) Warnf(format string, args ...any) {
	level := slog.LevelWarn
	if strings.HasPrefix(format, "Plaintext passwords detected") {
		level = slog.LevelDebug // the process's own users set it off
	}
	l.print(level, format, args)
}

func (l logger) Fatalf(format string, args ...any) {
	l.print(slog.LevelError, format, args)
	select {
	case l.fatal <- fmt.Errorf(format, args...):
	default:
	}
}
