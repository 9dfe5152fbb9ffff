// Package driver holds what only plugins need. A service author uses package core alone.
//
// A plugin extends a host through seven concepts:
//
//   - Middleware wraps calls. A core.Hook adds it at a [Stage].
//   - Hooks run when the host starts and stops, and when it gets a route: see core.Hook.
//   - Values travel with a host (core.Decorate), or with a route or a call
//     (core.Attach). The host itself acts on a [Note], [Types], a [Kind], a [Reach] and a [Guard].
//   - A [Guard] is a requirement on a route that a plugin enforces.
//   - A [Transport] carries a [Message] away, and a [Receiver] takes one in.
//   - The routing [Table] can be read.
//   - A [Tap] sees every call.
//
// The Driver method of a core.Host returns its [Host], which has all of the plugin's methods.
package driver
