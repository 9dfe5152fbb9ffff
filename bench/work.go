package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

type line struct {
	SKU   string  `json:"sku"`
	Name  string  `json:"name"`
	Count int     `json:"count"`
	Price float64 `json:"price"`
}

type order struct {
	A     int    `json:"a"`
	B     int    `json:"b"`
	Lines []line `json:"lines"`
	Wait  bool   `json:"wait,omitempty"`
}

type total struct {
	Sum   int    `json:"sum"`
	Lines []line `json:"lines"`
}

const handlerWait = 5 * time.Millisecond

func add(in order) total {
	if in.Wait {
		time.Sleep(handlerWait)
	}
	return total{in.A + in.B, in.Lines}
}

// check keeps a wrong answer from counting as a fast one.
func (in *order) check(out total, err error) error {
	if err == nil && (out.Sum != in.A+in.B || len(out.Lines) != len(in.Lines)) {
		return fmt.Errorf("wrong answer: sum %d with %d lines", out.Sum, len(out.Lines))
	}
	return err
}

// orderOf returns an order of about size bytes as JSON.
func orderOf(size int) order {
	in := order{A: 1, B: 22, Lines: []line{}}
	for n := 25; n < size; {
		i := len(in.Lines)
		l := line{fmt.Sprintf("SKU-%06d", i), fmt.Sprint("Blue widget, size ", i%40), i%9 + 1, float64(i%500) + 0.99}
		in.Lines, n = append(in.Lines, l), n+len(mustJSON(l))+1
	}
	return in
}

func mustJSON(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}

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
