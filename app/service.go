package app

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/patchbay-go/patchbay/app/internal/cli"
	"github.com/patchbay-go/patchbay/app/internal/sockets"
	"github.com/patchbay-go/patchbay/connect"
)

// service holds what outlives a reload.
type service struct {
	*options
	cli.Process
	flags cli.Flags

	log     *slog.Logger
	level   slog.LevelVar
	pool    *sockets.Pool
	conn    *connect.Connection
	current *generation
	// retiring is the previous configuration's drain, which a signal does not wait for.
	retiring sync.WaitGroup

	// requests takes reloads whose caller wants the result, until draining is closed.
	requests          chan chan<- reloadResult
	draining          chan struct{}
	reloaded, refused atomic.Int64
}

func (s *service) run(ctx context.Context, watch bool) (err error) {
	if (s.options.conn != nil || s.providedConn) && s.flags.Remote() {
		return cli.UsageError{Err: errors.New("this program makes its own connection, so run cannot take --server or --context")}
	}
	hangups, ignore := s.Hangups()
	defer ignore()
	p, err := s.loadRehearsed()
	if err != nil {
		return err
	}
	var changes <-chan []byte
	if watch {
		if p.path == "" {
			return cli.UsageError{Err: errors.New("--watch needs a config file")}
		}
		watcher, err := watchFile(p.path)
		if err != nil {
			return err
		}
		defer watcher.close()
		changes = watcher.changes
	}
	s.level.Set(p.Log.level())
	s.log = p.Log.logger(s.Stderr, &s.level)
	if p.logger == nil && !p.providedLogger {
		s.SetDefaultLogger(s.log)
	}
	defer func() {
		s.retiring.Wait()
		if s.conn != nil {
			closing, cancel := context.WithTimeout(s.Forced, p.stopTimeout())
			defer cancel()
			err = errors.Join(err, closeConnection(closing, s.conn))
		}
	}()
	if s.current, err = s.start(ctx, p); err != nil {
		return err
	}
	s.current.announce("serving")
	code := s.serve(ctx, hangups, changes)
	close(s.draining)
	s.current.host.Logger().Info("draining")
	if err := s.stop(s.current); err != nil || code == 0 {
		return err
	}
	return cli.ExitError(code)
}

// loadRehearsed reads a configuration that the plugins accept too.
func (s *service) loadRehearsed() (*program, error) {
	p, err := s.load(s.flags)
	if err != nil {
		return nil, err
	}
	return p, p.rehearse()
}

// serve reloads on request until it is time to stop, and returns the exit code.
func (s *service) serve(ctx context.Context, hangups <-chan os.Signal, changes <-chan []byte) int {
	seen := s.current.contents
	for ctx.Err() == nil {
		var result chan<- reloadResult = make(chan reloadResult, 1)
		select {
		case <-ctx.Done():
			continue
		case request := <-s.current.shutdown:
			return request.ExitCode
		case <-hangups:
		case result = <-s.requests:
		case contents := <-changes:
			if bytes.Equal(contents, seen) {
				continue
			}
			seen = contents
		}
		if err := s.reload(ctx, result); err != nil {
			s.refused.Add(1)
			result <- reloadResult{err: err}
			s.current.host.Logger().Error("reload refused; the running configuration stays", "error", err)
			continue
		}
		seen = s.current.contents
	}
	return 0
}

// reload reports a success to result as soon as the new host has the sockets.
func (s *service) reload(ctx context.Context, result chan<- reloadResult) error {
	old := s.current
	p, err := s.loadRehearsed()
	if err != nil {
		return err
	}
	if err := old.needRestart(p); err != nil {
		return err
	}
	p.lineage = old.host.Config().Lineage
	next, err := s.start(ctx, p)
	if err != nil {
		return err
	}
	s.current = next
	s.level.Set(p.Log.level())
	s.reloaded.Add(1)
	old.sockets.Yield()
	changed := old.changes(p)
	result <- reloadResult{changed: changed}
	retired := make(chan struct{})
	s.retiring.Go(func() {
		defer close(retired)
		old.sockets.Retire(s.Forced)
		if err := s.stop(old); err != nil {
			next.host.Logger().Warn("the previous configuration did not stop cleanly", "error", err)
		}
	})
	select {
	case <-retired:
		next.announce("reloaded", "changed", changed)
	case <-ctx.Done(): // both drain side by side, within one stop_timeout
	}
	return nil
}

func (s *service) start(ctx context.Context, p *program) (*generation, error) {
	ctx, cancel := context.WithTimeout(ctx, p.startTimeout())
	defer cancel()
	open := func(logger *slog.Logger) (_ *connect.Connection, err error) {
		if s.conn == nil {
			s.conn, err = p.open(ctx, p.Name, false, logger)
		}
		return s.conn, err
	}
	ports := s.pool.Generation()
	g, err := p.generate(wiring{logger: s.log, listen: ports.Listen, open: open, control: controller{s, p}})
	if err != nil {
		return nil, errors.Join(err, ports.Close())
	}
	g.sockets = ports
	return g, g.start(ctx)
}

func (s *service) stop(g *generation) error {
	ctx, cancel := context.WithTimeout(s.Forced, g.stopTimeout())
	defer cancel()
	return g.stop(ctx)
}
