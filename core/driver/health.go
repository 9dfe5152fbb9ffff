package driver

// Degraded is the error of a health check for a fault that needs someone's attention,
// but is no reason to take calls away from the host. The host still counts as ready.
type Degraded struct{ Err error }

// Error returns the text of Err.
func (d Degraded) Error() string { return d.Err.Error() }

// Unwrap returns Err.
func (d Degraded) Unwrap() error { return d.Err }
