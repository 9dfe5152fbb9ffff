package connect

import (
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"
)

// logTo is a nats.Option that reports what happens to a connection. An outage
// or a flood of errors takes a few lines, however long it lasts.
func logTo(log *slog.Logger) nats.Option {
	// nats.go runs these callbacks one at a time.
	attempts := 0
	var retries *rate.Sometimes
	errs := rate.NewLimiter(1, 10)
	return func(o *nats.Options) error {
		o.NoCallbacksAfterClientClose = true
		o.DisconnectedErrCB = func(nc *nats.Conn, err error) {
			attempts, retries = 0, nil
			if !nc.IsClosed() {
				log.Warn("lost the connection to NATS; reconnecting", "error", err)
			}
		}
		o.ReconnectErrCB = func(_ *nats.Conn, err error) {
			if attempts++; retries == nil {
				retries = &rate.Sometimes{First: 3, Interval: 30 * time.Second}
			}
			retries.Do(func() { log.Warn("cannot reconnect to NATS yet", "attempts", attempts, "error", err) })
		}
		o.ReconnectedCB = func(nc *nats.Conn) {
			log.Info("reconnected to NATS", "url", connectedURL(nc), "failed_attempts", attempts)
		}
		o.LameDuckModeHandler = func(nc *nats.Conn) {
			log.Warn("the NATS server is about to shut down", "url", connectedURL(nc))
		}
		o.AsyncErrorCB = func(_ *nats.Conn, sub *nats.Subscription, err error) {
			switch {
			case !errs.Allow():
			case sub != nil:
				log.Warn("NATS reports an error", "subject", sub.Subject, "error", err)
			default:
				log.Warn("NATS reports an error", "error", err)
			}
		}
		o.ClosedCB = func(nc *nats.Conn) {
			if err := nc.LastError(); err != nil {
				log.Error("the connection to NATS is closed for good", "error", err)
			}
		}
		return nil
	}
}
