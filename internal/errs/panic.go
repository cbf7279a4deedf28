package errs

import (
	"fmt"
	"runtime/debug"
)

// Panicked describes what recover returned, as an error that matches ErrPanic and
// carries the stack. A nil value stands for runtime.Goexit.
func Panicked(recovered any) error {
	if recovered == nil {
		recovered = "runtime.Goexit was called"
	}
	return fmt.Errorf("%w: %v\n%s", ErrPanic, recovered, debug.Stack())
}
