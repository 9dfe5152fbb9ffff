// Package project holds tests of the repository as a whole: its import rules and its docs.
package project
