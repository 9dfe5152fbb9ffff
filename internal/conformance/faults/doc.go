// Package faults tests what hosts promise when replicas, servers and connections fail,
// on several layouts of servers and with latency between them. It has only tests.
// By default each fault runs on one network; .ci/faults runs each on all.
package faults
