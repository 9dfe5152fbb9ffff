package core

// AllAttached returns every value of type T that Attach gave a route, in order,
// for marks that add up rather than replace each other.
func AllAttached[T any](r *Route) (values []T) {
	for _, v := range r.opts.attached {
		if value, ok := v.(T); ok {
			values = append(values, value)
		}
	}
	return values
}
