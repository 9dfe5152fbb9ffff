package store

import (
	"context"
	"errors"
	"regexp"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
)

var lastNumber = regexp.MustCompile(`\d+$`)

// Fitted runs a request that makes or changes a consumer. If the server's, the account's
// or the stream's limit is below its MaxAckPending, it runs it again with that limit.
func Fitted(cfg jetstream.ConsumerConfig, request func(jetstream.ConsumerConfig) (jetstream.Consumer, error)) (jetstream.Consumer, error) {
	for {
		c, err := request(cfg)
		refusal, ok := errors.AsType[*jetstream.APIError](err)
		if !ok || refusal.ErrorCode != fault.CodeTooManyUnacked {
			return c, err
		}
		limit, _ := strconv.Atoi(lastNumber.FindString(refusal.Description)) // 0 stands for unknown
		if limit <= 0 || limit >= cfg.MaxAckPending {
			return nil, err
		}
		cfg.MaxAckPending = limit
	}
}

// CreateConsumer makes a consumer within the limits that apply, or returns the one that another host has just made.
func CreateConsumer(ctx context.Context, t jetstream.Stream, cfg jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	if limit := t.CachedInfo().Config.ConsumerLimits.InactiveThreshold; limit > 0 {
		cfg.InactiveThreshold = min(cfg.InactiveThreshold, limit)
	}
	c, err := Fitted(cfg, func(cfg jetstream.ConsumerConfig) (jetstream.Consumer, error) { return t.CreateConsumer(ctx, cfg) })
	if err != nil { // the server has several ways to say that it exists
		if made, lookupErr := t.Consumer(ctx, cfg.Name); lookupErr == nil {
			return made, nil
		}
	}
	return c, err
}

// Lag counts the messages that a consumer has not settled.
func Lag(c *jetstream.ConsumerInfo) uint64 { return c.NumPending + uint64(c.NumAckPending) }
