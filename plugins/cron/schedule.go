package cron

import (
	"errors"
	"fmt"
	"strings"
	"time"

	parser "github.com/netresearch/go-cron"
)

// schedule returns the first due time after a given one, or the zero time if there is none.
type schedule func(after time.Time) time.Time

// has reports whether t is a due time.
func (s schedule) has(t time.Time) bool { return s(t.Add(-time.Nanosecond)).Equal(t) }

// As in crontab, a day fits if either its date or its weekday does.
var syntax = parser.MustNewParser(parser.SecondOptional | parser.Minute | parser.Hour | parser.Dom | parser.Month | parser.Dow | parser.Descriptor | parser.DowOrDom)

const minInterval = 100 * time.Millisecond

func parseSchedule(text string, zone *time.Location) (schedule, error) {
	if interval, ok := strings.CutPrefix(strings.TrimSpace(text), "@every "); ok {
		d, err := time.ParseDuration(strings.TrimSpace(interval))
		if err != nil || d < minInterval {
			return nil, fmt.Errorf("@every needs a duration of at least %s, such as 90s", minInterval)
		}
		// Counting from a fixed time, and not from a start, makes all replicas agree.
		return func(after time.Time) time.Time { return after.Truncate(d).Add(d).In(zone) }, nil
	}
	parsed, err := syntax.Parse(text)
	if err != nil {
		return nil, err
	}
	shared, ok := parsed.(*parser.SpecSchedule)
	if !ok {
		return nil, errors.New("it has no times of day")
	}
	spec := *shared
	if spec.Location != time.Local { // it has CRON_TZ
		zone = spec.Location
	}
	spec.Location = time.UTC
	s := onWallClock(&spec, zone)
	if s(time.Now()).IsZero() {
		return nil, errors.New("it is never due")
	}
	return s, nil
}

// onWallClock applies a schedule in UTC, which has no clock changes, to the clocks of a zone.
func onWallClock(spec *parser.SpecSchedule, zone *time.Location) schedule {
	const allHours = 1<<24 - 1
	hourly := spec.Hour&allHours == allHours
	return func(after time.Time) time.Time {
		// Each stretch with one offset is searched in turn.
		for at := after.In(zone); ; {
			start, end := at.ZoneBounds()
			offset, from := offsetAt(at), after
			if start.After(after) {
				from = start.Add(-time.Nanosecond)
			}
			wall := from.UTC().Add(offset)
			if !hourly && !start.IsZero() {
				// The clock showed this much before it changed. Go on from there, so
				// that times that it skips are due at once and those that it repeats are not.
				if shown := start.UTC().Add(offsetAt(start.Add(-time.Nanosecond)) - time.Nanosecond); start.After(after) || shown.After(wall) {
					wall = shown
				}
			}
			if wall = spec.Next(wall); wall.IsZero() {
				return wall
			}
			due := wall.Add(-offset).In(zone)
			if due.Before(start) {
				due = start
			}
			if end.IsZero() || due.Before(end) {
				return due
			}
			at = end
		}
	}
}

func offsetAt(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}
