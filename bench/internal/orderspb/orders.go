// Package orderspb is the work of package orders, for the peers that use Protocol Buffers.
package orderspb

//go:generate protoc --go_out=. --go_opt=paths=source_relative orders.proto

import (
	"fmt"

	"github.com/patchbay-go/patchbay/bench/internal/orders"
)

// From converts an order. The benchmarks do that once, outside of what they time.
func From(in orders.Order) *Order {
	out := &Order{A: int64(in.A), B: int64(in.B)}
	for _, l := range in.Lines {
		out.Lines = append(out.Lines, &Line{Sku: l.SKU, Name: l.Name, Count: int64(l.Count), Price: l.Price})
	}
	return out
}

// Add is the handler.
func Add(in *Order) *Total { return &Total{Sum: in.A + in.B, Lines: in.Lines} }

// Check keeps a wrong answer from counting as a fast one.
func (x *Order) Check(out *Total, err error) error {
	if err == nil && (out.Sum != x.A+x.B || len(out.Lines) != len(x.Lines)) {
		return fmt.Errorf("wrong answer: sum %d with %d lines", out.Sum, len(out.Lines))
	}
	return err
}
