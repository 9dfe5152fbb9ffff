// Package cron runs jobs on a schedule: once for each due time, on one replica of
// a service, with retries and dead letters. It builds on the timers of package streaming.
package cron

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/wildcard"
)

const pluginID = "cron"

// Plugin enables the package under the ID "cron".
var Plugin = core.Plugin[Config, *Cron]{
	ID: pluginID, Summary: "Runs jobs on a schedule, once for each due time, on one replica", Requires: []string{"streaming"}, New: New,
}

// Config is the plugin's settings. The zero value is the default.
type Config struct {
	Zone string `json:"zone" default:"UTC" doc:"The time zone of jobs that name none, such as Europe/Berlin."`
	Jobs []Job  `json:"jobs" doc:"Patterns to act on, each on its schedule."`
}

// Job is a job in a config file. It acts on a pattern, with the due time in the field "due".
type Job struct {
	Name     string        `json:"name" doc:"Tells the job from the service's others: letters, digits, - and _."`
	Schedule string        `json:"schedule" doc:"A cron expression such as 0 3 * * *, or @daily, or @every 90s."`
	Pattern  string        `json:"pattern" doc:"What to act on."`
	Zone     string        `json:"zone" doc:"Replaces the general time zone."`
	Attempts int           `json:"attempts" default:"5" doc:"Attempts before a run becomes a dead letter."`
	Backoff  time.Duration `json:"backoff" default:"1s" doc:"Delay after the first failure. It doubles with each one, up to a minute."`
	Timeout  time.Duration `json:"timeout" default:"1h" doc:"How long one attempt can take."`
}

// Option changes one job.
type Option func(*Job)

// Zone reads the schedule in a time zone, such as "Europe/Berlin". The default is Config.Zone.
func Zone(name string) Option { return func(j *Job) { j.Zone = name } }

// Attempts is how often a run is tried before it becomes a dead letter. The default is 5.
func Attempts(n int) Option { return func(j *Job) { j.Attempts = n } }

// Backoff is the delay after the first failure, which doubles with each one. The default is 1 s.
func Backoff(d time.Duration) Option { return func(j *Job) { j.Backoff = d } }

// Timeout is how long one attempt can take. The default is an hour.
func Timeout(d time.Duration) Option { return func(j *Job) { j.Timeout = d } }

// Cron holds one host's jobs.
type Cron struct {
	host *core.Host
	zone string

	life    context.Context // ends when the host closes
	end     context.CancelFunc
	keeping sync.WaitGroup

	mu   sync.Mutex
	jobs map[string]*job
	open bool
}

// New adds the plugin to a host that has the plugin streaming, and has not started.
func New(host *core.Host, cfg Config) (*Cron, error) {
	if _, ok := streaming.From(host); !ok {
		return nil, errors.New(`cron: the host needs the plugin "streaming" first`)
	}
	if _, err := loadZone(cfg.Zone); err != nil {
		return nil, fmt.Errorf("cron: %w", err)
	}
	c := &Cron{host: host, zone: cfg.Zone, jobs: map[string]*job{}}
	if err := core.Decorate(host, c); err != nil {
		return nil, err
	}
	c.life, c.end = context.WithCancel(context.Background())
	var problems error
	for _, settings := range cfg.Jobs {
		run, err := c.acting(settings)
		if err == nil {
			err = c.add(settings, run)
		}
		problems = errors.Join(problems, err)
	}
	if problems != nil {
		return nil, problems
	}
	host.AddCheck(pluginID, c.health)
	return c, host.Hook(core.Hook{Name: pluginID, Open: c.openAll, Close: c.close})
}

// From returns the host's plugin, if it has one.
func From(host *core.Host) (*Cron, bool) { return core.Decoration[*Cron](host) }

// Add gives the service a job, before or after the host starts. Every replica adds it
// under the same name. The schedule has five fields as in crontab, or six with the
// seconds first, or is a word such as "@daily", or "@every" and a duration.
//
// An error from run is retried, unless it is streaming.Permanent. A crash also repeats a run.
func Add(host *core.Host, name, schedule string, run func(ctx context.Context, due time.Time) error, opts ...Option) error {
	c, ok := From(host)
	if !ok {
		return core.ErrUnavailable.Withf("the host of %q lacks the plugin %q", host.Name(), pluginID)
	}
	settings := Job{Name: name, Schedule: schedule}
	for _, opt := range opts {
		opt(&settings)
	}
	return c.add(settings, run)
}

// kind lets a job's act fail soon after the instance that has it dies, however long its timeout.
var kind = driver.NewKind(pluginID, driver.Watched)

func (c *Cron) acting(settings Job) (func(context.Context, time.Time) error, error) {
	_, fields, err := driver.ParsePattern(settings.Pattern)
	if err == nil && (wildcard.Has(strings.Trim(string(fields[0].Value), `"`)) || slices.ContainsFunc(fields, func(f driver.Field) bool { return f.Value == nil })) {
		err = errors.New("an act has no wildcard and no regular expression")
	}
	if err != nil {
		return nil, core.ErrInvalid.Withf("job %q: pattern: %w", settings.Name, err)
	}
	return func(ctx context.Context, due time.Time) error {
		return c.host.Act(ctx, settings.Pattern, tick{due}, nil, core.Attach(kind))
	}, nil
}

func (c *Cron) add(settings Job, run func(context.Context, time.Time) error) error {
	settings.Zone = cmp.Or(settings.Zone, c.zone)
	j, err := newJob(c.host, settings, run)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && c.jobs[settings.Name] != nil {
		err = errors.New("the host already has a job of that name")
	}
	if err != nil {
		return core.ErrInvalid.Withf("job %q: %w", settings.Name, err)
	}
	sub, err := j.subscribe(c.life)
	if err == nil && c.open {
		if err = c.keep(c.life, j); err != nil {
			err = errors.Join(err, sub.Close(c.life))
		}
	}
	if err == nil {
		c.jobs[settings.Name] = j
	}
	return err
}

// keep sets a job's first timer, and the later ones for as long as the host is open.
func (c *Cron) keep(ctx context.Context, j *job) error {
	if err := j.arm(ctx); err != nil {
		return err
	}
	c.keeping.Go(func() { j.keepArmed(c.life) })
	return nil
}

func (c *Cron) openAll(ctx context.Context) (err error) {
	c.mu.Lock()
	for _, j := range c.jobs {
		if err = c.keep(ctx, j); err != nil {
			break
		}
	}
	c.open = true
	if c.mu.Unlock(); err != nil {
		_ = c.close(ctx) // the host does not close a hook that fails to open
	}
	return err
}

func (c *Cron) close(context.Context) error {
	c.end()
	c.mu.Lock()
	c.open = false
	c.mu.Unlock()
	c.keeping.Wait()
	return nil
}

func (c *Cron) health(context.Context) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, j := range c.jobs {
		if failure := j.failure.Load(); failure != nil {
			err = errors.Join(err, *failure)
		}
	}
	if err != nil {
		return driver.Degraded{Err: err}
	}
	return nil
}
