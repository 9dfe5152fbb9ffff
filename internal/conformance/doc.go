// Package conformance tests that a route behaves alike whichever way a call comes in:
// locally, from another host, through a relay, from a plain NATS client, from
// Hemera or from a durable subscription. It has only tests.
package conformance
