//go:build !linux

package patchbaytest

import "syscall"

func dieWithParent() *syscall.SysProcAttr { return nil }
