// Package orders is the work that the benchmarks do: it sums two integers and returns a list of order lines.
package orders

import (
	"encoding/json"
	"fmt"
	"time"
)

// Line is one line of an Order.
type Line struct {
	SKU   string  `json:"sku"`
	Name  string  `json:"name"`
	Count int     `json:"count"`
	Price float64 `json:"price"`
}

// Order is the request.
type Order struct {
	A     int    `json:"a"`
	B     int    `json:"b"`
	Lines []Line `json:"lines"`
	Wait  bool   `json:"wait,omitempty"`
}

// Total is the reply.
type Total struct {
	Sum   int    `json:"sum"`
	Lines []Line `json:"lines"`
}

const handlerWait = 5 * time.Millisecond

// Add is the handler.
func Add(in Order) Total {
	if in.Wait {
		time.Sleep(handlerWait)
	}
	return Total{in.A + in.B, in.Lines}
}

// Check keeps a wrong answer from counting as a fast one.
func (in *Order) Check(out Total, err error) error {
	if err == nil && (out.Sum != in.A+in.B || len(out.Lines) != len(in.Lines)) {
		return fmt.Errorf("wrong answer: sum %d with %d lines", out.Sum, len(out.Lines))
	}
	return err
}

// Of returns an order of about size bytes as JSON.
func Of(size int) Order {
	in := Order{A: 1, B: 22, Lines: []Line{}}
	for n := 25; n < size; {
		i := len(in.Lines)
		l := Line{fmt.Sprintf("SKU-%06d", i), fmt.Sprint("Blue widget, size ", i%40), i%9 + 1, float64(i%500) + 0.99}
		in.Lines, n = append(in.Lines, l), n+len(JSON(l))+1
	}
	return in
}

// JSON encodes a value that is known to encode.
func JSON(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}
