// Package errs holds the errors that several public packages export, so that
// each is the same value in all of them.
package errs

import "errors"

var (
	// ErrClosed reports a call made after Close.
	ErrClosed = errors.New("hotset: closed")
	// ErrNotFound reports that a key has no value.
	ErrNotFound = errors.New("hotset: not found")
	// ErrTooLarge reports a value or an input past a stated limit.
	ErrTooLarge = errors.New("hotset: too large")
	// ErrUnavailable reports that Redis did not answer a read, or that a write
	// was certainly not applied.
	ErrUnavailable = errors.New("hotset: redis unavailable")
	// ErrOutcomeUnknown reports a write that was sent but not answered: it may
	// have been applied, or may still be.
	ErrOutcomeUnknown = errors.New("hotset: outcome unknown")
	// ErrDamaged reports bytes that do not decode.
	ErrDamaged = errors.New("hotset: damaged data")
	// ErrLost reports that Redis has lost keys of a record.
	ErrLost = errors.New("hotset: records lost")
	// ErrPanic reports that a user's function panicked or ended its goroutine.
	ErrPanic = errors.New("hotset: callback panicked")
)
