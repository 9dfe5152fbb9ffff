// Package manual holds the test that follows the manual's pages as a reader would.
//
// A page shows a whole file as a line that links to it, followed by a code block:
//
//	[`tax/main.go`](../../examples/tutorial/tax/main.go):
//
// The block must equal the file, and the test saves it in an empty folder under the link's text.
// There it runs each "console" block, in which a line that starts with "$ " is a command and
// the other lines are its output. In the output, "..." stands for any text.
//
// A block marked "console terminal=NAME" is a terminal whose command keeps running. The test waits
// for its lines to appear, in order and among others. A later block with that name goes on
// from there, and the line "^C" interrupts the command.
//
// To copy changed examples into their pages, and to write docs/settings.md again:
//
//	go test ./internal/manual -update
package manual
