// Package core is the Patchbay host: it adds handlers for patterns and acts on
// messages, within one process or across many on NATS.
//
// A pattern such as "topic:tax,cmd:rate,country:DE" names fields of a JSON
// message. Its topic is the NATS subject. Each call runs the most specific
// pattern that fits, whichever process holds it. [Define] gives an action Go
// types, [DefineEvent] does the same for an event, and [Host] has the untyped
// forms. Everything else is a plugin: see [Plugin], and package driver for writing one.
package core
