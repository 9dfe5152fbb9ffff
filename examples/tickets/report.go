package main

import (
	"context"
	"time"

	"github.com/patchbay-go/patchbay/plugins/cron"
)

func (o *office) addReport() error {
	return cron.Add(o.host, "sales-report", o.Report, func(ctx context.Context, due time.Time) error {
		var seats, cents int
		err := o.box.DB().QueryRowContext(ctx, `SELECT count(*), coalesce(sum(cents), 0) FROM tickets WHERE state = ?`, sold).Scan(&seats, &cents)
		if err == nil {
			o.host.Logger().Info("sales so far", "due", due, "seats", seats, "cents", cents)
		}
		return err
	})
}
