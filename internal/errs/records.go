package errs

import "errors"

var (
	// ErrDamaged reports bytes that do not decode.
	ErrDamaged = errors.New("hotset: damaged data")
	// ErrLost reports that Redis has lost keys of a record.
	ErrLost = errors.New("hotset: records lost")
)
