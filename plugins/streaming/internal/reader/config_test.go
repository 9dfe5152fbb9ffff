package reader

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDelayDoublesUpToItsLimit(t *testing.T) {
	o := Retries{Backoff: time.Second, MaxBackoff: 5 * time.Second}
	for failures, want := range map[int]time.Duration{1: 1, 2: 2, 3: 4, 4: 5, 1 << 30: 5} {
		assert.Equal(t, want*time.Second, o.delay(failures))
	}
}
