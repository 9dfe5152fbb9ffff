package main

import (
	"fmt"
	"strings"
)

// document is any JSON object, for the untyped rows.
type document = map[string]any

func wideMap() document {
	d := document{}
	for i := range 200 {
		d[fmt.Sprint("key", i)] = []any{float64(i), fmt.Sprint("value ", i), i%2 == 0}[i%3]
	}
	return d
}

func longText() document {
	return document{"text": strings.Repeat("A line of prose, with \"quotes\" and an é now and then.\n", 1000)}
}

func deepNest() document {
	d := document{"leaf": true}
	for i := range 100 {
		d = document{"level": float64(i), "child": d}
	}
	return d
}
