package patchbaytest

import "fmt"

// failures is a server's logger that keeps the first fatal error. The log is
// the only place where a server says why it did not start.
type failures chan error

func (f failures) Fatalf(format string, args ...any) {
	select {
	case f <- fmt.Errorf(format, args...):
	default:
	}
}

func (failures) Noticef(string, ...any) {}
func (failures) Warnf(string, ...any)   {}
func (failures) Errorf(string, ...any)  {}
func (failures) Debugf(string, ...any)  {}
func (failures) Tracef(string, ...any)  {}
