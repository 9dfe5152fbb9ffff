package cron

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDueTimes(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		schedule, zone string
		times          []string // each is the first after the one before
	}{
		{"0 3 * * *", "UTC", []string{"2027-01-01T03:00:00Z", "2027-01-02T03:00:00Z"}},
		{"CRON_TZ=Asia/Kolkata @daily", "UTC", []string{"2027-01-01T03:00:00Z", "2027-01-02T00:00:00+05:30"}},
		{"*/20 * * * * *", "UTC", []string{"2027-01-01T03:00:19.9Z", "2027-01-01T03:00:20Z", "2027-01-01T03:00:40Z"}},
		{"@every 90s", "UTC", []string{"2027-01-01T00:00:07Z", "2027-01-01T00:01:30Z", "2027-01-01T00:03:00Z"}},
		{"0 0 13 * FRI", "UTC", []string{"2027-01-07T00:00:00Z", "2027-01-08T00:00:00Z", "2027-01-13T00:00:00Z"}},
		{"0 0 29 2 *", "Europe/Berlin", []string{"2027-01-01T00:00:00Z", "2028-02-29T00:00:00+01:00", "2032-02-29T00:00:00+01:00"}},
		// A time that the clock skips is due when it has changed, and one that it repeats is due once.
		{"15,45 2 * * *", "Europe/Berlin", []string{"2027-03-27T12:00:00Z", "2027-03-28T03:00:00+02:00", "2027-03-29T02:15:00+02:00"}},
		{"0 2,3 * * *", "Europe/Berlin", []string{"2027-03-27T12:00:00Z", "2027-03-28T03:00:00+02:00", "2027-03-29T02:00:00+02:00"}},
		{"30 2 * * *", "Europe/Berlin", []string{"2027-10-30T12:00:00Z", "2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"}},
		{"30 2 * * *", "Europe/Berlin", []string{"2027-10-31T02:10:00+01:00", "2027-11-01T02:30:00+01:00"}},
		{"0 3 * * *", "Europe/Berlin", []string{"2027-10-30T12:00:00Z", "2027-10-31T03:00:00+01:00"}},
		{"0 0 * * *", "America/Sao_Paulo", []string{"2018-11-03T12:00:00Z", "2018-11-04T01:00:00-02:00", "2018-11-05T00:00:00-02:00"}},
		// A job of every hour keeps its pace.
		{"30 * * * *", "Europe/Berlin", []string{"2027-03-28T01:30:00+01:00", "2027-03-28T03:30:00+02:00"}},
		{"0 * * * *", "Europe/Berlin", []string{"2027-10-31T01:30:00+02:00", "2027-10-31T02:00:00+02:00", "2027-10-31T02:00:00+01:00", "2027-10-31T03:00:00+01:00"}},
	} {
		zone, err := time.LoadLocation(c.zone)
		require.NoError(t, err)
		next, err := parseSchedule(c.schedule, zone)
		require.NoError(t, err, c.schedule)
		at, err := time.Parse(time.RFC3339Nano, c.times[0])
		require.NoError(t, err)
		for _, want := range c.times[1:] {
			at = next(at)
			assert.Equal(t, want, at.Format(time.RFC3339), c.schedule)
			assert.True(t, next.has(at), "%s has %s", c.schedule, at)
			assert.False(t, next.has(at.Add(time.Second)))
		}
	}
}

func TestBadSchedules(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"", "* * *", "61 * * * *", "0 0 30 2 *", "@every", "@every 0s", "@every soon", "@reboot", "@triggered", "CRON_TZ=Nowhere * * * * *", "TZ=UTC"} {
		_, err := parseSchedule(text, time.UTC)
		assert.Error(t, err, text)
	}
}
