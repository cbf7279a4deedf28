package bitmap

import (
	"fmt"
	"time"
)

// Day is a calendar date, counted in days from 1 January 1970. It has no time
// zone, so day+1 is tomorrow everywhere. As text it reads "2025-03-15".
type Day int

const (
	secondsPerDay = 24 * 60 * 60

	// The days that can be stored. The bounds catch a zero time.Time, and a Unix
	// time taken for a Day.
	minDay Day = -25567  // 1900-01-01
	maxDay Day = 2932896 // 9999-12-31
)

// Date returns the Day of a date. Like time.Date, it carries values that are
// out of range: 32 January is 1 February.
func Date(year int, month time.Month, day int) Day {
	return Day(time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix() / secondsPerDay)
}

// DayOf returns the date of t in t's own location.
func DayOf(t time.Time) Day { return Date(t.Date()) }

// ParseDay reads a date such as "2025-03-15".
func ParseDay(s string) (Day, error) {
	t, err := time.Parse(time.DateOnly, s)
	if err != nil {
		return 0, fmt.Errorf("bitmap: want a date such as 2025-03-15: %w", err)
	}
	return DayOf(t), nil
}

func (d Day) utc() time.Time { return time.Unix(int64(d)*secondsPerDay, 0).UTC() }

// Date returns the year, month and day of the month.
func (d Day) Date() (year int, month time.Month, day int) { return d.utc().Date() }

// Weekday returns the day of the week.
func (d Day) Weekday() time.Weekday { return d.utc().Weekday() }

// ISOWeek returns the ISO 8601 year and number of d's week.
func (d Day) ISOWeek() (year, week int) { return d.utc().ISOWeek() }

// Week returns the Monday and the Sunday of d's ISO week.
func (d Day) Week() (from, to Day) {
	from = d - Day(d.Weekday()+6)%7
	return from, from + 6
}

// Month returns the first and the last day of d's month.
func (d Day) Month() (from, to Day) {
	year, month, _ := d.Date()
	return Date(year, month, 1), Date(year, month+1, 0)
}

// String returns the date in the form "2025-03-15".
func (d Day) String() string { return d.utc().Format(time.DateOnly) }

// MarshalText implements encoding.TextMarshaler.
func (d Day) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Day) UnmarshalText(text []byte) error {
	day, err := ParseDay(string(text))
	if err == nil {
		*d = day
	}
	return err
}

func (d Day) check() error {
	if d < minDay || d > maxDay {
		return fmt.Errorf("bitmap: day %d (%v) is not between %v and %v", int(d), d, minDay, maxDay)
	}
	return nil
}
