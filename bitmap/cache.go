package bitmap

import (
	"cmp"
	"context"
	"fmt"

	"github.com/hotset-cache/hotset/engine"
)

const defaultMaxBytes = 64 << 20

// The cache holds series as sets. It needs no notices: every query reads the
// head anyway, and a copy is used only if it has the stamp found there.
type cache = engine.Cache[cacheKey, cached]

type cacheKey struct {
	shard  int
	series series
}

type cached struct {
	stamp string
	lanes lanes
}

func newCache(maxBytes int64) (*cache, error) {
	if maxBytes < 0 {
		return nil, fmt.Errorf("bitmap: MaxBytes is %d, want 0 or more", maxBytes)
	}
	const setOverhead = 256 // bytes that roaring leaves out of its size
	return engine.New(engine.Options[cacheKey, cached]{
		MaxCost: cmp.Or(maxBytes, defaultMaxBytes),
		Cost: func(_ cacheKey, c cached) (bytes int64) {
			for _, set := range c.lanes {
				bytes += setOverhead + int64(set.GetSizeInBytes())
			}
			return bytes
		},
	})
}

// lanes returns a series no older than st.
func (v *view) lanes(ctx context.Context, s series, st state) (lanes, error) {
	if st.extent == 0 {
		return splitLanes(nil, s.width()), nil
	}
	key := cacheKey{v.index, s}
	if c, ok := v.cache.Get(key); ok && c.stamp == st.stamp {
		return c.lanes, nil
	}
	// One fetch at a time, so that a crowd of equal queries makes only one.
	select {
	case v.fetching <- struct{}{}:
		defer func() { <-v.fetching }()
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
	}
	if c, ok := v.cache.Peek(key); ok && c.stamp == st.stamp {
		return c.lanes, nil
	}
	c, err := v.fetch(ctx, s, st)
	if err == nil {
		_ = v.cache.Set(key, cached{st.stamp, c.lanes}) // one too large is fetched each time
	}
	return c.lanes, err
}
