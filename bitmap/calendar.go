package bitmap

import (
	"context"
	"fmt"
	"iter"
	"math/bits"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

// CalendarOptions configure a [Calendar]. Name and Redis are required.
type CalendarOptions struct {
	// Name tells these records from others. A Calendar and Flags of one Name are
	// one set of records with one dictionary of users.
	Name  string
	Redis redis.UniversalClient

	// RetentionDays is how many days before today are kept. Older days are
	// deleted, for every instance. Zero keeps all.
	RetentionDays int
	// Now gives the time whose date is today for RetentionDays. The default is
	// time.Now.
	Now func() time.Time

	// MaxBytes bounds the bitmaps cached in process. The default is 64 MiB,
	// which holds a year of a million users.
	MaxBytes int64
	// MaxElements and MaxCommands bound a command and a pipeline. The defaults
	// are 200 and 100.
	MaxElements, MaxCommands int
}

// Calendar records on which days each user signed in.
type Calendar[K Key] struct {
	records[K]
	retention int
	now       func() time.Time
	pruned    atomic.Int64 // the horizon last applied to Redis
}

// NewCalendar returns the calendar of a name. It does not contact Redis.
func NewCalendar[K Key](o CalendarOptions) (*Calendar[K], error) {
	if o.RetentionDays < 0 || o.RetentionDays > int(maxDay) {
		return nil, fmt.Errorf("bitmap: RetentionDays is %d, want a number of days, or 0 to keep all", o.RetentionDays)
	}
	s, err := newStore(o.Name, o.Redis, o.MaxBytes, wire.Options{MaxElements: o.MaxElements, MaxCommands: o.MaxCommands})
	if err != nil {
		return nil, err
	}
	c := &Calendar[K]{records: records[K]{s}, retention: o.RetentionDays, now: o.Now}
	if c.now == nil {
		c.now = time.Now
	}
	c.pruned.Store(int64(minDay))
	return c, nil
}

// SignIn records that a user was there on a day, which may be a past one.
//
// Of all calls for one user and day, on all instances, one at most reports
// first, until Undo. If the reply is lost, the error is [ErrOutcomeUnknown] and
// this call may have been the first; after any other error it was not.
func (c *Calendar[K]) SignIn(ctx context.Context, user K, day Day) (first bool, err error) {
	return c.mark(ctx, user, day, true)
}

// Undo takes a sign-in back, and reports whether there was one.
func (c *Calendar[K]) Undo(ctx context.Context, user K, day Day) (undone bool, err error) {
	return c.mark(ctx, user, day, false)
}

func (c *Calendar[K]) mark(ctx context.Context, user K, day Day, on bool) (bool, error) {
	if err := day.check(); err != nil {
		return false, err
	}
	if horizon := c.horizon(ctx); day < horizon {
		return false, expiredError(horizon)
	}
	return c.put(ctx, user, spanSeries(day.span()), day.lane(), on)
}

// SignInMany records any number of sign-ins, such as the rows of a table, and
// leaves out those of expired days. It is fastest when a user's days come
// together. After an error some may be recorded; it is safe to repeat.
func (c *Calendar[K]) SignInMany(ctx context.Context, signIns iter.Seq2[K, Day]) error {
	horizon := c.horizon(ctx)
	l := loader[K]{store: c.store}
	names := map[int]series{}
	for user, day := range signIns {
		if err := day.check(); err != nil {
			return err
		}
		if day < horizon {
			continue
		}
		s, ok := names[day.span()]
		if !ok {
			s = spanSeries(day.span())
			names[day.span()] = s
		}
		if err := l.add(ctx, user, s, laneBit(day.lane())); err != nil {
			return err
		}
	}
	return l.flush(ctx)
}

// SignedIn reports whether a user was there on a day.
func (c *Calendar[K]) SignedIn(ctx context.Context, user K, day Day) (bool, error) {
	days, err := c.Days(ctx, user, day, day)
	return len(days) > 0, err
}

// spansPerPeek bounds the work of one operation: 1,024 days.
const spansPerPeek = 128

// Days returns a user's days between two days, both included, in order.
func (c *Calendar[K]) Days(ctx context.Context, user K, from, to Day) ([]Day, error) {
	p, err := c.period(ctx, from, to)
	if err != nil {
		return nil, err
	}
	var days []Day
	var horizon Day
	if n := p.spans(); n > spansPerPeek {
		days, horizon, err = c.allDays(ctx, user)
	} else {
		var bits string
		bits, horizon, err = c.peek(ctx, user, spanSeries(p.to.span()), n, 0, 0)
		for i := len(bits) - 1; i >= 0; i-- {
			days = appendDays(days, p.to.span()-i, bits[i])
		}
	}
	if err != nil {
		return nil, err
	}
	if p.from < horizon {
		return nil, expiredError(horizon)
	}
	return slices.DeleteFunc(days, func(d Day) bool { return d < p.from || d > p.to }), nil
}

func appendDays(days []Day, span int, bits byte) []Day {
	for lane := range spanDays {
		if bits&laneBit(lane) != 0 {
			days = append(days, firstDay(span)+Day(lane))
		}
	}
	return days
}

// allDays returns a user's stored days in order, expired ones too.
func (c *Calendar[K]) allDays(ctx context.Context, user K) (days []Day, horizon Day, err error) {
	all, horizon, err := c.history(ctx, user, dayPrefix)
	// A span and its bits sort as one number.
	spans, count := make([]int, len(all)), 0
	for i, h := range all {
		span, _ := h.series.span()
		spans[i], count = span<<8|int(h.bits), count+bits.OnesCount8(h.bits)
	}
	slices.Sort(spans)
	days = slices.Grow(days, count)
	for _, s := range spans {
		days = appendDays(days, s>>8, byte(s))
	}
	return days, horizon, err
}

func (c *Calendar[K]) keptDays(ctx context.Context, user K) ([]Day, error) {
	local := c.horizon(ctx)
	days, horizon, err := c.allDays(ctx, user)
	start, _ := slices.BinarySearch(days, max(local, horizon))
	return days[start:], err
}

// Streak returns the length of a user's run of days that ends today, or
// yesterday if today is not signed yet. Later days do not count, nor do expired
// ones. It takes one round trip for every 1,000 days or so.
func (c *Calendar[K]) Streak(ctx context.Context, user K, today Day) (int, error) {
	if err := today.check(); err != nil {
		return 0, err
	}
	local := c.horizon(ctx)
	streak := 0
	least := ^byte(0xFF >> today.lane()) // the days of today's span before today
	for day := today; ; least = 0xFF {
		last := day.span()
		bits, horizon, err := c.peek(ctx, user, spanSeries(last), spansPerPeek, least, 0xFF)
		if err != nil || bits == "" {
			return 0, err
		}
		for ; last-day.span() < len(bits); day-- {
			if day >= max(local, horizon) && bits[last-day.span()]&laneBit(day.lane()) != 0 {
				streak++
			} else if day != today {
				return streak, nil
			}
		}
	}
}

// LongestStreak returns the length of a user's longest run of days among all
// that are kept.
func (c *Calendar[K]) LongestStreak(ctx context.Context, user K) (int, error) {
	days, err := c.keptDays(ctx, user)
	start, longest := 0, 0
	for i := range days {
		if days[i]-days[start] != Day(i-start) {
			start = i
		}
		longest = max(longest, i-start+1)
	}
	return longest, err
}
