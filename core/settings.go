package core

import (
	"fmt"
	"log/slog"
	"math"

	"github.com/dustin/go-humanize"
)

// Secret is a setting that prints, logs and encodes masked. Convert it to a string to use it.
type Secret string

// String returns the mask, or "" for an empty secret.
func (s Secret) String() string {
	if s == "" {
		return ""
	}
	return "****"
}

// GoString masks the secret under %#v.
func (s Secret) GoString() string { return s.String() }

// LogValue masks the secret in logs.
func (s Secret) LogValue() slog.Value { return slog.StringValue(s.String()) }

// MarshalText masks the secret in JSON and YAML.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// Path is a setting that names a file or directory. In a config file, a
// relative one starts at that file.
type Path string

// Size is a number of bytes, written as 512, 10MB or 64MiB.
type Size int64

// String returns the size, rounded, with a binary unit.
func (s Size) String() string { return humanize.IBytes(uint64(max(s, 0))) } //nolint:gosec // not negative

// UnmarshalText reads a size with an optional unit.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n > math.MaxInt64 {
		return fmt.Errorf("%q is not a size, such as 10MB", text)
	}
	*s = Size(n)
	return nil
}
