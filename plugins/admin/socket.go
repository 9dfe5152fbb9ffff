package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/patchbay-go/patchbay/core"
)

// maxPath is the length of a socket's path that every system takes.
const maxPath = 103

func (c Config) path(service string) (path string, err error) {
	if path = string(c.Socket); path == "" {
		dir := os.Getenv("XDG_RUNTIME_DIR")
		if !filepath.IsAbs(dir) {
			if dir, err = os.UserCacheDir(); err != nil {
				return "", fmt.Errorf("there is no default socket (%w); set socket", err)
			}
		}
		path = filepath.Join(dir, "patchbay", service+".sock")
	}
	if len(path) > maxPath {
		return "", fmt.Errorf("the socket's path %s has more than %d bytes; set a shorter socket", path, maxPath)
	}
	return path, nil
}

// listen relies on the folder to keep others out, since a socket accepts connections before its own mode can be set.
func listen(ctx context.Context, host *core.Host, path string) (net.Listener, error) {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	if info.Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows" {
		return nil, fmt.Errorf("other users can enter %s: put the socket in a folder with mode 0700, or in one that does not exist yet", dir)
	}
	listener, err := host.Config().Listen("unix", path)
	if errors.Is(err, syscall.EADDRINUSE) {
		if !abandoned(ctx, path) {
			return nil, fmt.Errorf("%s is in use: give each replica on this machine a socket of its own", path)
		}
		if err = os.Remove(path); err == nil {
			listener, err = host.Config().Listen("unix", path)
		}
	}
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// abandoned reports whether path is the socket of a process that has died.
func abandoned(ctx context.Context, path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		_ = conn.Close() // it was only a knock
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
