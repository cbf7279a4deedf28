package bitmap

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
)

// Active returns the number of distinct users between two days, both included.
func (c *Calendar[K]) Active(ctx context.Context, from, to Day) (uint64, error) {
	if from != to {
		return c.AnyDay(from, to).Count(ctx)
	}
	p, err := c.period(ctx, from, to)
	if err != nil || p.empty() {
		return 0, err
	}
	return c.store.countLane(ctx, spanSeries(from.span()), from.lane())
}

// AnyDay returns the users who signed in between two days, both included.
func (c *Calendar[K]) AnyDay(from, to Day) Cohort[K] {
	return c.cohort(from, to, c.present(1, from, to), (*view).anyDay)
}

// EveryDay returns the users who signed in on all days from one to another.
func (c *Calendar[K]) EveryDay(from, to Day) Cohort[K] {
	// A range that reaches past the days that can be stored needs more than anyone has.
	need := int(to-from) + 1
	if from < minDay || to > maxDay {
		need = math.MaxInt
	}
	return c.cohort(from, to, c.present(need, from, to), func(v *view, ctx context.Context, p period) (*roaring.Bitmap, error) {
		var users *roaring.Bitmap
		days := 0
		err := v.eachSpan(ctx, p, func(_ Day, sets lanes) {
			if days += len(sets); users == nil {
				users = sets[0].Clone()
			}
			for _, set := range sets {
				users.And(set)
			}
		})
		if days < need {
			users = roaring.New()
		}
		return users, err
	})
}

// AtLeast returns the users who signed in on n or more of the days from one to
// another. n must be at least 1.
func (c *Calendar[K]) AtLeast(n int, from, to Day) Cohort[K] {
	if n < 1 {
		return Cohort[K]{err: fmt.Errorf("bitmap: AtLeast needs 1 day or more, not %d", n)}
	}
	return c.cohort(from, to, c.present(n, from, to), func(v *view, ctx context.Context, p period) (*roaring.Bitmap, error) {
		var days counter
		err := v.eachSpan(ctx, p, func(_ Day, sets lanes) {
			for _, set := range sets {
				days.add(set)
			}
		})
		return days.atLeast(n), err
	})
}

// Newcomers returns the users whose first day, of those that are kept, lies
// between two days, both included.
func (c *Calendar[K]) Newcomers(from, to Day) Cohort[K] {
	isNew := func(ctx context.Context, user K) (bool, error) {
		if came, err := c.present(1, from, to)(ctx, user); !came {
			return false, err
		}
		days, err := c.keptDays(ctx, user)
		return len(days) > 0 && days[0] >= from, err
	}
	return c.cohort(from, to, isNew, func(v *view, ctx context.Context, p period) (*roaring.Bitmap, error) {
		users, err := v.anyDay(ctx, p)
		if err != nil {
			return nil, err
		}
		earlier, err := v.anyDay(ctx, period{from: c.horizon(ctx), to: p.from - 1, kept: true})
		return roaring.AndNot(users, earlier), err
	})
}

// Retention says how many of a cohort came back.
type Retention struct {
	// Size is the number of users in the cohort.
	Size uint64
	// Back[n] is how many of them signed in n days after the start.
	Back []uint64
}

// Rate returns day-n retention, from 0 to 1. It is 0 for an empty cohort.
func (r Retention) Rate(n int) float64 { return float64(r.Back[n]) / float64(max(1, r.Size)) }

// Retention follows a cohort, often Newcomers(start, start), from start until
// start+days.
func (c *Calendar[K]) Retention(ctx context.Context, of Cohort[K], start Day, days int) (Retention, error) {
	const maxDays = maxFields * spanDays
	if days < 0 || days > maxDays {
		return Retention{}, fmt.Errorf("bitmap: Retention follows 0 to %d days, not %d", maxDays, days)
	}
	if err := start.check(); err != nil {
		return Retention{}, err
	}
	p, err := c.period(ctx, start, start+Day(days))
	if err != nil {
		return Retention{}, err
	}
	var parts [shards]Retention
	err = inParallel(func(i int) error {
		return of.evaluate(ctx, i, c.store, func(sp *space, users *roaring.Bitmap) error {
			parts[i] = Retention{users.GetCardinality(), make([]uint64, days+1)}
			return sp.view(c.store).eachSpan(ctx, p, func(first Day, sets lanes) {
				for lane, set := range sets {
					parts[i].Back[int(first-start)+lane] = users.AndCardinality(sp.adopt(c.store, set))
				}
			})
		})
	})
	if err != nil {
		return Retention{}, err
	}
	sum := parts[0]
	for _, part := range parts[1:] {
		sum.Size += part.Size
		for n, back := range part.Back {
			sum.Back[n] += back
		}
	}
	return sum, nil
}

// A period is a range of days that can be stored, both ends included.
type period struct {
	from, to Day
	kept     bool // leave expired days out, rather than fail on them
}

func (p period) empty() bool { return p.from > p.to }
func (p period) spans() int  { return p.to.span() - p.from.span() + 1 }

func (c *Calendar[K]) period(ctx context.Context, from, to Day) (period, error) {
	if from > to {
		return period{}, fmt.Errorf("bitmap: the range from %v to %v ends before it begins", from, to)
	}
	p := period{from: max(from, minDay), to: min(to, maxDay)}
	if horizon := c.horizon(ctx); p.from < horizon {
		return period{}, expiredError(horizon)
	}
	return p, nil
}

// present is the membership of those with n or more days in a range.
func (c *Calendar[K]) present(n int, from, to Day) membership[K] {
	return func(ctx context.Context, user K) (bool, error) {
		days, err := c.Days(ctx, user, from, to)
		return len(days) >= n, err
	}
}

func (c *Calendar[K]) cohort(from, to Day, has membership[K], users func(*view, context.Context, period) (*roaring.Bitmap, error)) Cohort[K] {
	return leaf(c.store, has, func(ctx context.Context, v *view) (*roaring.Bitmap, error) {
		p, err := c.period(ctx, from, to)
		if err != nil {
			return nil, err
		}
		return users(v, ctx, p)
	})
}

func (v *view) anyDay(ctx context.Context, p period) (*roaring.Bitmap, error) {
	users := roaring.New()
	err := v.eachSpan(ctx, p, func(_ Day, sets lanes) { users.Or(roaring.FastOr(sets...)) })
	return users, err
}

// eachSpan visits the stored days of a period, up to eight at a time, so that
// a long period needs no more memory than a short one.
func (v *view) eachSpan(ctx context.Context, p period, visit func(first Day, sets lanes)) error {
	if p.empty() {
		return nil
	}
	h, err := v.headOf(ctx, p)
	if err != nil {
		return err
	}
	if p.from < h.horizon {
		if p.from = h.horizon; !p.kept {
			return expiredError(h.horizon)
		}
	}
	var spans []int
	for s := range h.states {
		if span, ok := s.span(); ok && !p.empty() && span >= p.from.span() && span <= p.to.span() {
			spans = append(spans, span)
		}
	}
	slices.Sort(spans)
	for _, span := range spans {
		s := spanSeries(span)
		sets, err := v.lanes(ctx, s, h.states[s])
		if err != nil {
			return err
		}
		first, last := max(p.from, firstDay(span)), min(p.to, firstDay(span+1)-1)
		visit(first, sets[first.lane():last.lane()+1])
	}
	return nil
}

func (v *view) headOf(ctx context.Context, p period) (head, error) {
	if p.spans() > spansPerPeek {
		return v.wholeHead(ctx)
	}
	of := make([]series, p.spans())
	for i := range of {
		of[i] = spanSeries(p.from.span() + i)
	}
	return v.head(ctx, of)
}

// countLane returns the number of users of one day or flag. The heads have it,
// so no page is fetched.
func (s *store) countLane(ctx context.Context, of series, lane int) (uint64, error) {
	return sumShards(func(i int) (n uint64, err error) {
		err = s.shards[i].withView(func(v *view) error {
			h, err := v.head(ctx, []series{of})
			if err != nil {
				return err
			}
			if span, ok := of.span(); ok && firstDay(span)+Day(lane) < h.horizon {
				return expiredError(h.horizon)
			}
			st, exists := h.states[of]
			if exists && !st.counted {
				sets, err := v.lanes(ctx, of, st)
				if err != nil {
					return err
				}
				st.counts = sets.tally()
			}
			n = uint64(st.counts[lane])
			return nil
		})
		return n, err
	})
}
