// Package app assembles a Patchbay host with go.uber.org/fx: its connection,
// its plugins, its config file and its routes.
//
// Main is a whole program, with a command line, signals and reload. Module is
// the same host inside an existing fx application. In both, *core.Host and the
// value of each enabled plugin can be injected.
package app
