package app

import (
	"bytes"
	"fmt"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/patchbay-go/patchbay/app/internal/settings"
)

// settleTime is how long a file must stay the same to count as written.
const settleTime = 150 * time.Millisecond

// watcher reports a file's contents whenever they may have changed.
type watcher struct {
	path    string
	events  *fsnotify.Watcher
	changes chan []byte
	done    chan struct{}
}

// watchFile watches the file's directory, since editors and Kubernetes replace a file rather than write to it.
func watchFile(path string) (*watcher, error) {
	events, err := fsnotify.NewWatcher()
	if err == nil {
		if err = events.Add(filepath.Dir(path)); err != nil {
			_ = events.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("watching %s: %w", path, err)
	}
	w := &watcher{path, events, make(chan []byte, 1), make(chan struct{})}
	go w.run()
	return w, nil
}

func (w *watcher) run() {
	defer close(w.done)
	var last []byte
	// The first look covers a change since the file was loaded.
	look := time.After(settleTime)
	for open := true; open; {
		select {
		case _, open = <-w.events.Events:
		case _, open = <-w.events.Errors: // events were lost
		case <-look:
			look = nil
			contents, err := w.read()
			if err != nil {
				continue // it is being replaced, and its return is an event
			}
			if bytes.Equal(contents, last) {
				w.report(contents)
				continue
			}
			last = contents
		}
		if look == nil {
			look = time.After(settleTime)
		}
	}
}

// read also follows a link into the directory that it points at now.
func (w *watcher) read() ([]byte, error) {
	if target, err := filepath.EvalSymlinks(w.path); err == nil {
		_ = w.events.Add(filepath.Dir(target)) // if that is gone, so is the file
	}
	return settings.Contents(w.path)
}

func (w *watcher) report(contents []byte) {
	select {
	case <-w.changes:
	default:
	}
	w.changes <- contents
}

func (w *watcher) close() {
	_ = w.events.Close()
	<-w.done
}
