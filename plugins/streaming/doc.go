// Package streaming stores messages in JetStream and delivers each at least
// once, with the options of NATS Streaming.
//
// [Streams.Subscribe] bridges a subject to the host's patterns: each message is
// acted on as topic:natss.<subject>. [Define] gives a subject a Go type instead.
// By default a subscription is durable under the service's name, starts at the
// first stored message, retries failures with a growing delay, and then moves
// them to a dead-letter stream. [Group] names its position, [Subscription].OrderBy
// keeps the order of each key over all replicas, and [After] delays a message.
package streaming
