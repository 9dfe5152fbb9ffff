package patchbaytest

import "syscall"

// dieWithParent keeps a test that panics from leaving its servers running.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
