package bitmap

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/hotset-cache/hotset/internal/errs"
)

var (
	// ErrLost reports that a key of the records is missing from Redis or
	// damaged. It lasts until Import, Repair or Clear.
	ErrLost = errs.ErrLost
	// ErrExpired reports a day that RetentionDays no longer keeps.
	ErrExpired = errors.New("hotset: day expired")
	// ErrDamaged reports input to Import that is not a whole backup.
	ErrDamaged = errs.ErrDamaged

	// ErrUnavailable reports that Redis did not answer a read, or that a write
	// was certainly not applied.
	ErrUnavailable = errs.ErrUnavailable
	// ErrOutcomeUnknown reports a write that was sent but not answered: it may
	// have been applied, or may still be.
	ErrOutcomeUnknown = errs.ErrOutcomeUnknown
	// ErrTooLarge reports an input or a number of records past a stated limit.
	ErrTooLarge = errs.ErrTooLarge
)

var (
	// errStale means that ordinals read earlier no longer hold: start again.
	errStale = errors.New("bitmap: records changed meanwhile")
	// errShut means that a shard has no head, or not one of this version.
	errShut = errors.New("bitmap: shard not open")
	// errEmpty means that nothing was ever written under the name.
	errEmpty = errors.New("bitmap: no records")
)

func lostError(what string) error {
	return fmt.Errorf("%w: %s is missing or damaged; Import a backup, or Repair to go on without it", ErrLost, what)
}

func expiredError(horizon Day) error {
	return fmt.Errorf("%w: days before %v are no longer kept", ErrExpired, horizon)
}

// opError translates the failure of one operation of a script.
func opError(err error) error {
	code, detail, _ := strings.Cut(err.Error(), " ")
	switch code {
	case "HS_LOST":
		return lostError(detail)
	case "HS_STALE":
		return errStale
	case "HS_EXPIRED":
		horizon, _ := strconv.Atoi(detail) // the script has compared it as a number
		return expiredError(Day(horizon))
	case "HS_FULL":
		if detail == "users" {
			return fmt.Errorf("%w: the dictionary of users is full", ErrTooLarge)
		}
		return fmt.Errorf("%w: one Name holds about %d flags and 8-day spans", ErrTooLarge, maxFields)
	}
	return fmt.Errorf("bitmap: %w", err)
}
