package gateway

import (
	"bytes"
	"encoding/json"
	"regexp"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/wildcard"
)

func (rt *route) unchecked() bool { return rt.free["*"] }

// takesCmd is false if a cmd from the client would choose the operation.
func (rt *route) takesCmd() bool {
	_, listed := rt.listed["cmd"]
	return listed || rt.free["cmd"] || rt.unchecked()
}

// reaches reports whether a request may end at the action with these fields, provided
// that the listed action's input type has the returned keys.
func (rt *route) reaches(fields []driver.Field) (inputKeys []string, ok bool) {
	shared := 0
	for _, f := range fields[1:] {
		key := driver.FoldKey(f.Key)
		if want, listed := rt.listed[key]; listed && bytes.Equal(f.Value, want.Value) {
			shared++
		} else if !listed && !rt.free[key] && !rt.unchecked() {
			inputKeys = append(inputKeys, key)
		}
	}
	_, hasCmd := rt.listed["cmd"]
	specialCase := hasCmd && shared == len(rt.listed)
	return inputKeys, len(inputKeys) == 0 || specialCase && !rt.Exact && len(rt.Steer) == 0
}

// allows reports whether a request may end at the action with these fields.
func (c *catalog) allows(rt *route, fields []driver.Field) bool {
	keys, ok := rt.reaches(fields)
	for _, key := range keys {
		ok = ok && c.input[key]
	}
	return ok
}

// fits reports whether some message of this route fits a pattern, and whether all do.
func (rt *route) fits(fields []driver.Field) (some, all bool) {
	if !wildcard.Overlap(rt.filter(), topicOf(fields)) {
		return false, false
	}
	all = true
	for _, f := range fields[1:] {
		want, listed := rt.listed[driver.FoldKey(f.Key)]
		var text string
		switch {
		case !listed:
			all = false
		case bytes.Equal(f.Value, want.Value):
		case f.Value != nil || json.Unmarshal(want.Value, &text) != nil || !regexp.MustCompile(f.Regexp).MatchString(text):
			return false, false
		}
	}
	return true, all
}
