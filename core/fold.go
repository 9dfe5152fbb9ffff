package core

import "github.com/patchbay-go/patchbay/internal/pattern"

// FoldKey gives one spelling to keys that differ only in letter case, which a host takes for one field.
func FoldKey(key string) string { return pattern.Fold(key) }
