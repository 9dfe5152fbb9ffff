package services

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/shop/api"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/validate"
)

// Mailer is the key plugins.mailer of a config file.
var Mailer = core.Plugin[MailerConfig, *mailer]{
	ID: "mailer", Summary: "Send a receipt for each order.", New: newMailer,
	// An order's ID names a file, so it has to be validated.
	Requires: []string{streaming.Plugin.ID, validate.Plugin.ID},
}

// MailerConfig stands in for a mail server's settings.
type MailerConfig struct {
	Dir core.Path `json:"dir" default:"receipts" doc:"Where receipts are written."`
}

type mailer struct{ dir string }

func newMailer(host *core.Host, cfg MailerConfig) (*mailer, error) {
	m := &mailer{dir: cmp.Or(string(cfg.Dir), "receipts")}
	_, err := api.OrderPlaced.On(host, m.send, streaming.Group("mailer"))
	return m, err
}

// send can see an order twice, and then writes the same file again. An error is
// retried with a growing delay; a permanent one makes a dead letter at once.
func (m *mailer) send(_ context.Context, order api.Order) error {
	if strings.HasSuffix(order.Email, ".invalid") {
		return streaming.Permanent(errors.New("the address does not exist"))
	}
	if err := os.MkdirAll(m.dir, 0o700); err != nil {
		return err
	}
	receipt := fmt.Appendf(nil, "To: %s\n\n%d x %s: %d.%02d EUR\n", order.Email, order.Quantity, order.SKU, order.Total/100, order.Total%100)
	return os.WriteFile(filepath.Join(m.dir, order.ID+".txt"), receipt, 0o600)
}
