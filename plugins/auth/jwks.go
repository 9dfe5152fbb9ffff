package auth

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	jose "github.com/go-jose/go-jose/v4"
)

const (
	maxJWKS   = 1 << 20
	fetchTime = 10 * time.Second
	// lookEvery keeps forged tokens from making the host hammer the issuer.
	lookEvery = 10 * time.Second
)

// keySource holds the current keys, and keeps them fresh if they come from a URL.
type keySource struct {
	current atomic.Pointer[keySet]

	url      *url.URL // nil for fixed keys
	every    time.Duration
	client   http.Client
	log      *slog.Logger
	running  sync.WaitGroup
	fetching sync.Mutex

	mu       sync.Mutex
	life     context.Context // nil unless fetching may start
	end      context.CancelFunc
	lookedAt time.Time
	looked   chan struct{} // closed when the latest look has ended
}

func newKeySource(cfg Config, log *slog.Logger) (s *keySource, err error) {
	s = &keySource{log: log, every: cmp.Or(cfg.JWKSRefresh, 10*time.Minute)}
	set := &keySet{}
	s.current.Store(set)
	switch {
	case cfg.Secret != "":
		set.keys = []jose.JSONWebKey{{Key: []byte(cfg.Secret)}}
	case cfg.PublicKey != "":
		set.keys, err = readPEM(cfg.PublicKey)
	default:
		if s.url, err = url.Parse(cfg.JWKSURL); err != nil {
			return nil, errors.New("jwks_url is not a URL")
		}
		err = checkURL(s.url)
		s.client.Timeout = fetchTime
		s.client.CheckRedirect = func(r *http.Request, via []*http.Request) error {
			if len(via) > 5 || r.URL.Scheme != s.url.Scheme && r.URL.Scheme != "https" {
				return errors.New("too many redirects, or one that leaves https")
			}
			return checkURL(r.URL)
		}
	}
	return s, err
}

func checkURL(u *url.URL) error {
	address, _ := netip.ParseAddr(u.Hostname()) // a name is not loopback
	if u.Scheme == "https" && u.Host != "" || u.Scheme == "http" && (address.IsLoopback() || u.Hostname() == "localhost") {
		return nil
	}
	return errors.New("jwks_url must start with https://, unless it is on loopback")
}

func (s *keySource) start(ctx context.Context) error {
	if s.url == nil {
		return nil
	}
	if err := s.fetch(ctx); err != nil {
		return err
	}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.life, s.end = life, end
	s.running.Go(func() { s.run(life) })
	return nil
}

func (s *keySource) stop(context.Context) error {
	s.mu.Lock()
	if s.life != nil {
		s.life = nil
		s.end()
	}
	s.mu.Unlock()
	s.running.Wait()
	return nil
}

func (s *keySource) run(life context.Context) {
	ticker := time.NewTicker(s.every)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.refresh(life)
		case <-life.Done():
			return
		}
	}
}

func (s *keySource) refresh(ctx context.Context) {
	if err := s.fetch(ctx); err != nil && !errors.Is(err, context.Canceled) {
		s.log.Warn("keeping the previous signing keys", "error", err)
	}
}

// lookAgain returns the keys after a token fitted none: the issuer may have a new one.
// Calls that come while the answer is on its way wait for it.
func (s *keySource) lookAgain(ctx context.Context) *keySet {
	s.mu.Lock()
	if life := s.life; life != nil && time.Since(s.lookedAt) > lookEvery {
		looked := make(chan struct{})
		s.looked, s.lookedAt = looked, time.Now()
		s.running.Go(func() {
			defer close(looked)
			s.refresh(life)
		})
	}
	looked := s.looked
	s.mu.Unlock()
	if looked != nil {
		select {
		case <-looked:
		case <-ctx.Done():
		}
	}
	return s.current.Load()
}

func (s *keySource) fetch(ctx context.Context) error {
	s.fetching.Lock() // or an older answer could replace a newer
	defer s.fetching.Unlock()
	data, err := s.download(ctx)
	var keys []jose.JSONWebKey
	if err == nil {
		keys, err = parseJWKS(data)
	}
	if err != nil {
		return fmt.Errorf("fetching keys from %s%s: %w", s.url.Host, s.url.Path, err)
	}
	s.current.Store(&keySet{keys: keys})
	return nil
}

func (s *keySource) download(ctx context.Context) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Close = true
	resp, err := s.client.Do(req)
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL, whose query may hold a secret
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered with status %d", resp.StatusCode)
	}
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxJWKS+1))
	if len(data) > maxJWKS {
		err = errors.New("the answer is larger than 1 MiB")
	}
	return data, err
}

// parseJWKS skips the keys that it cannot use, as RFC 7517 asks.
func parseJWKS(data []byte) (keys []jose.JSONWebKey, _ error) {
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if json.Unmarshal(data, &set) != nil {
		return nil, errors.New("the answer is not a JSON Web Key Set")
	}
	for _, text := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) == nil && !differ(key.Use, "sig") && checkPublic(key.Key) == nil {
			keys = append(keys, key)
		}
	}
	if keys == nil {
		return nil, errors.New(`the answer has no public signing key under "keys"`)
	}
	return keys, nil
}
