package bitmap

import (
	"context"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
)

// Check reads everything under the Name, and returns [ErrLost] if any of it is
// missing or damaged. It changes nothing.
func (r records[K]) Check(ctx context.Context) error {
	return r.store.eachShard(func(sh *shard) error {
		if p, err := sh.step(ctx, "look"); err != nil {
			return err
		} else if p.open() && p.anchor != p.epoch {
			return lostError(sh.anchorKey())
		}
		return sh.withView(func(v *view) error {
			if err := v.walk(ctx, func([]entry) {}, nil); err != nil {
				return err
			}
			h, err := v.wholeHead(ctx)
			for s, st := range h.states {
				if _, err := v.fetch(ctx, s, st); err != nil {
					return err
				}
			}
			return err
		})
	})
}

// Repair accepts what Redis has lost and makes the rest usable again. It returns
// the keys that it replaced, and may run beside other calls.
//
// Answers may be smaller afterwards, and SignIn reports a lost day as first
// again. Import brings back what a backup has, before Repair or after it.
func (r records[K]) Repair(ctx context.Context) (lost []string, err error) {
	heads, err := r.store.mendHeads(ctx)
	if err != nil {
		return nil, err
	}
	var rest [shards][]string
	err = r.store.eachShard(func(sh *shard) error {
		return sh.withView(func(v *view) error {
			keys, err := v.mend(ctx)
			rest[sh.index] = append(rest[sh.index], keys...)
			return err
		})
	})
	lost = append(heads, slices.Concat(rest[:]...)...)
	slices.Sort(lost)
	return lost, err
}

// Clear deletes everything under the Name, but for 12 small keys that tell other
// instances that nothing was lost. It walks the keys of the database.
func (r records[K]) Clear(ctx context.Context) error {
	if err := r.store.shards[0].open(ctx, true); err != nil && !errors.Is(err, ErrLost) {
		return err
	}
	if _, err := r.store.stepAll(ctx, "clear"); err != nil {
		return err
	}
	r.store.cache.Clear()
	return r.store.sweep(ctx)
}

// mend replaces the lost pages and buckets of a shard.
func (v *view) mend(ctx context.Context) (lost []string, err error) {
	h, err := v.wholeHead(ctx)
	if err != nil {
		return nil, err
	}
	// The users of a lost bucket have left bits that are nobody's. They would be
	// counted twice once those users came back under new ordinals.
	owned := make([]uint64, h.users/64+1)
	var buckets []any
	err = v.walk(ctx, func(entries []entry) {
		for _, e := range entries {
			if int(e.ordinal) < h.users {
				owned[e.ordinal/64] |= 1 << (e.ordinal % 64)
			}
		}
	}, func(key, seen string) {
		buckets, lost = append(buckets, key, seen), append(lost, key)
	})
	if err != nil {
		return nil, err
	}
	orphans := roaring.Flip(roaring.FromDense(owned, true), 0, uint64(h.users))
	for s := range h.states {
		pages, err := v.mendSeries(ctx, s, orphans)
		if lost = append(lost, pages...); err != nil {
			return lost, err
		}
	}
	// Last, so that the loss stays in sight if Repair is interrupted.
	_, err = v.run(ctx, mendBucketScript, buckets...)
	return lost, err
}

func (v *view) mendSeries(ctx context.Context, s series, orphans *roaring.Bitmap) (lost []string, err error) {
	mended, err := v.run(ctx, mendPagesScript, string(s))
	if err != nil {
		return nil, err
	}
	for _, key := range list(mended[0].value) {
		lost = append(lost, text(key))
	}
	h, err := v.head(ctx, []series{s})
	if err != nil {
		return lost, err
	}
	st := h.states[s]
	c, err := v.fetch(ctx, s, st)
	if miscounted := errors.Is(err, ErrLost) && c.lanes != nil; miscounted || err == nil && !st.counted {
		if miscounted {
			lost = append(lost, v.seriesKey(s))
		}
		counts := c.lanes.tally()
		_, err = v.run(ctx, recountScript, string(s), st.stamp, formatColumns(counts[:s.width()]...))
	}
	if err != nil {
		return lost, err
	}
	p := patcher{shard: v.shard, guard: guard{field: "epoch", value: v.epoch}, clear: true}
	roaring.And(roaring.FastOr(c.lanes...), orphans).Iterate(func(ordinal uint32) bool {
		p.add(s, ordinal, s.bitsOf(c.data, ordinal))
		return true
	})
	return lost, p.flush(ctx)
}
