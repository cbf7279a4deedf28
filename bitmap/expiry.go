package bitmap

import (
	"context"
	"io"
)

// horizon returns the first day that this instance keeps. The first call of
// each day also deletes what is older.
func (c *Calendar[K]) horizon(ctx context.Context) Day {
	if c.retention == 0 {
		return minDay
	}
	horizon := max(minDay, DayOf(c.now())-Day(c.retention))
	if last := c.pruned.Load(); int64(horizon) > last && c.pruned.CompareAndSwap(last, int64(horizon)) {
		// A failure is not the caller's, whose answer leaves the old days out
		// anyway. The next call tries again.
		if c.store.prune(ctx, horizon) != nil {
			c.pruned.CompareAndSwap(int64(horizon), last)
		}
	}
	return horizon
}

// Import adds the contents of a backup to the records as [Flags.Import] does,
// less the days that have expired.
func (c *Calendar[K]) Import(ctx context.Context, backup io.Reader) error {
	if err := c.records.Import(ctx, backup); err != nil {
		return err
	}
	// Redis forgets the horizon when it is cleared or loses its keys.
	c.pruned.Store(int64(minDay))
	c.horizon(ctx)
	return nil
}

// prune moves the horizon, which stops writes behind it, and then drops the
// spans that lie wholly there.
func (s *store) prune(ctx context.Context, horizon Day) error {
	return s.eachShard(func(sh *shard) error {
		r := sh.one(ctx, true, func() result { return sh.send(ctx, horizonScript, []any{int(horizon)})[0] })
		if r.err != nil {
			return r.err
		}
		h, err := (&view{shard: sh}).wholeHead(ctx)
		if err != nil {
			return err
		}
		var old []any
		for s := range h.states {
			if span, ok := s.span(); ok && span < h.horizon.span() {
				old = append(old, string(s))
			}
		}
		_, err = sh.run(ctx, dropScript, old...)
		return err
	})
}
