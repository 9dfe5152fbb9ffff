package measure

import (
	"os"
	"runtime/pprof"
)

// Profile writes this process's CPU profile until stop is called. With no prefix it does nothing.
func Profile(prefix, role string) (stop func(), err error) {
	if prefix == "" {
		return func() {}, nil
	}
	file, err := os.Create(prefix + role + ".prof")
	if err != nil {
		return nil, err
	}
	return pprof.StopCPUProfile, pprof.StartCPUProfile(file)
}
