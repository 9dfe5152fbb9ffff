package workers_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/patchbay-go/patchbay/workers"
)

// A bubble fails if it leaves a goroutine behind.
func TestTasksRunAtOnceAndIdleGoroutinesEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pool workers.Pool
		began := time.Now()
		for range 2 {
			var tasks sync.WaitGroup
			for range 100 {
				tasks.Add(1)
				pool.Go(workers.Func(func() { time.Sleep(time.Second); tasks.Done() }))
			}
			tasks.Wait()
		}
		assert.Equal(t, 2*time.Second, time.Since(began))
		time.Sleep(time.Minute)
	})
}
