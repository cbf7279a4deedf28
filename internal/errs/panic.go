package errs

import (
	"fmt"
	"runtime/debug"
)

// Go runs fn on a goroutine of its own. The channel gets fn's result, or an error
// that starts with what and matches ErrPanic if fn panics or ends that goroutine.
func Go(what string, fn func() error) <-chan error {
	result := make(chan error, 1)
	go func() {
		returned := false
		defer func() {
			if !returned {
				result <- fmt.Errorf("%s: %w", what, Panicked(recover()))
			}
		}()
		result <- fn()
		returned = true
	}()
	return result
}

// Panicked describes what recover returned, as an error that matches ErrPanic and
// carries the stack. A nil value stands for runtime.Goexit.
func Panicked(recovered any) error {
	if recovered == nil {
		recovered = "runtime.Goexit was called"
	}
	return fmt.Errorf("%w: %v\n%s", ErrPanic, recovered, debug.Stack())
}
