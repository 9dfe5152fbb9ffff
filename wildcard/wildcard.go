// Package wildcard compares NATS subjects that may hold * and >, as the server does.
package wildcard

import "strings"

// Covers reports whether filter takes every subject that inner does.
func Covers(filter, inner string) bool { return meet(filter, inner, false) }

// Overlap reports whether some subject fits both.
func Overlap(a, b string) bool { return meet(a, b, true) }

func meet(a, b string, eitherWay bool) bool {
	for {
		x, restA, moreA := strings.Cut(a, ".")
		y, restB, moreB := strings.Cut(b, ".")
		switch {
		case x == ">" || y == ">":
			return x == ">" || eitherWay
		case x != y && x != "*" && (y != "*" || !eitherWay):
			return false
		case !moreA || !moreB:
			return moreA == moreB
		}
		a, b = restA, restB
	}
}
