package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"

	"github.com/coder/websocket"
	"github.com/nats-io/nats.go"
)

// compressor dials compressed WebSockets, which nats.go then takes for plain sockets.
//
// nats.go's own compression puts its whole write buffer in one frame, and
// nats-server drops a client whose frame inflates to more than max_payload. So
// a message near that size would break the connection.
type compressor struct {
	sockets *dialer
	servers []*url.URL
	secure  bool
	tls     nats.Options // for its TLS fields
	// frameSize is at most the connection's max_payload.
	frameSize atomic.Int64
}

const (
	largestFrame = 64 << 10
	// firstFrames is their size until the connection's max_payload is known.
	firstFrames = 512
)

// takeOver is a nats.Option that comes last. It moves the URLs and TLS from
// nats.go to c, and does nothing unless the connection is to be compressed.
func (c *compressor) takeOver(o *nats.Options) error {
	if !o.Compression || o.CustomDialer != c.sockets || !isWebSocket(o.Servers[0]) {
		return nil
	}
	c.tls, c.secure = *o, o.Secure || o.TLSConfig != nil || o.TLSCertCB != nil || o.RootCAsCB != nil
	reconnected := o.ReconnectedCB
	o.ReconnectedCB = func(nc *nats.Conn) {
		if reconnected != nil {
			reconnected(nc)
		}
		c.learnFrameSize(nc)
	}
	for i, server := range o.Servers {
		u, err := parseURL(server, "ws", "wss")
		if err != nil {
			return err
		}
		port := "80"
		if u.Scheme == "wss" {
			port, c.secure = "443", true
		}
		u.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
		c.servers = append(c.servers, u)
		o.Servers[i] = (&url.URL{Scheme: "nats", User: u.User, Host: u.Host}).String()
	}
	o.CustomDialer, o.SkipHostLookup = c, true
	o.Secure, o.TLSHandshakeFirst, o.TLSConfig, o.TLSCertCB, o.RootCAsCB = false, false, nil, nil, nil
	return nil
}

// learnFrameSize waits for one round trip, since the server tells a client the limit of its account only after the handshake.
func (c *compressor) learnFrameSize(nc *nats.Conn) {
	if c.servers != nil && nc.FlushTimeout(c.sockets.timeout) == nil && nc.MaxPayload() > 0 {
		c.frameSize.Store(min(nc.MaxPayload(), largestFrame))
	}
}

// SkipTLSHandshake tells nats.go that TLS lies beneath the WebSocket.
func (*compressor) SkipTLSHandshake() bool { return true }

// locate returns the URL for an address, and the name that its certificate must have.
func (c *compressor) locate(address string) (u url.URL, name string) {
	i := slices.IndexFunc(c.servers, func(u *url.URL) bool { return u.Host == address })
	u = *c.servers[max(i, 0)]
	name = u.Hostname()
	u.Scheme, u.User, u.Host = "ws", nil, address
	if c.secure {
		u.Scheme = "wss"
	}
	// As in nats.go, a server that was discovered by its IP address needs the configured name.
	if net.ParseIP(u.Hostname()) == nil || net.ParseIP(name) != nil {
		name = u.Hostname()
	}
	return u, name
}

func (c *compressor) tlsConfig(name string) (cfg *tls.Config, err error) {
	cfg = cmp.Or(c.tls.TLSConfig.Clone(), &tls.Config{MinVersion: tls.VersionTLS12})
	cfg.ServerName = cmp.Or(cfg.ServerName, name)
	if c.tls.TLSCertCB != nil {
		cfg.Certificates = make([]tls.Certificate, 1)
		if cfg.Certificates[0], err = c.tls.TLSCertCB(); err != nil {
			return nil, err
		}
	}
	if c.tls.RootCAsCB != nil {
		cfg.RootCAs, err = c.tls.RootCAsCB()
	}
	return cfg, err
}

func (c *compressor) Dial(_, address string) (net.Conn, error) {
	c.frameSize.Store(firstFrames)
	u, name := c.locate(address)
	cfg, err := c.tlsConfig(name)
	if err != nil {
		return nil, err
	}
	socket, err := c.sockets.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	client := &http.Client{
		Transport: &http.Transport{
			TLSClientConfig: cfg,
			DialContext:     func(context.Context, string, string) (net.Conn, error) { return socket, nil },
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	// The socket's deadline bounds the handshake.
	ctx := context.Background()
	ws, _, err := websocket.Dial(ctx, u.String(), &websocket.DialOptions{ //nolint:bodyclose // the library closes it
		HTTPClient: client, CompressionMode: websocket.CompressionNoContextTakeover,
	})
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return &framedConn{Conn: socket, frames: websocket.NetConn(ctx, ws, websocket.MessageBinary), size: &c.frameSize}, nil
}

// framedConn reads and writes frames. Its deadlines and addresses are the socket's.
type framedConn struct {
	net.Conn
	frames net.Conn
	size   *atomic.Int64
}

func (c *framedConn) Read(p []byte) (int, error) { return c.frames.Read(p) }

func (c *framedConn) Write(p []byte) (n int, err error) {
	for frame := range slices.Chunk(p, int(c.size.Load())) {
		if _, err := c.frames.Write(frame); err != nil {
			return n, err
		}
		n += len(frame)
	}
	return n, nil
}

// Close skips the closing handshake, which would wait on a dead link.
func (c *framedConn) Close() error {
	err := c.Conn.Close()
	_ = c.frames.Close() // it can only fail now
	return err
}

// connectedURL returns the server's URL as the user knows it, masked.
func connectedURL(nc *nats.Conn) string {
	connected := nc.ConnectedUrl()
	if c, ok := nc.Opts.CustomDialer.(*compressor); ok {
		if u, err := url.Parse(connected); err == nil {
			known, _ := c.locate(u.Host)
			known.RawQuery = ""
			return known.String()
		}
	}
	return Mask(connected)
}
