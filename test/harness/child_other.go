//go:build !linux

package harness

import "os/exec"

// dieWithParent needs Linux. Elsewhere children are stopped at an orderly exit only.
func dieWithParent(*exec.Cmd) {}
