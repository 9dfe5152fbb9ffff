// Package compat tests today's code against the last release. Run it with .ci/compat,
// which builds cmd/peer against each.
package compat
