package tier

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/hotset-cache/hotset/internal/errs"
	"github.com/hotset-cache/hotset/internal/wire"
)

// Warm reads keys into L1 at BulkRate. It goes on past keys that fail, and
// returns the first such failures.
func (c *Cache[K, V]) Warm(ctx context.Context, keys []K) error {
	size := c.bulk.Burst()
	if c.cfg.Load != nil && c.cfg.LoadMany == nil {
		// A longer queue for the loader would hold up callers, and its end would time out.
		const turns = 4
		size = min(size, turns*min(size, c.cfg.MaxLoads))
	}
	var failure error
	for chunk := range slices.Chunk(keys, size) {
		if err := wire.Wait(ctx, c.bulk, len(chunk)); err != nil {
			return errors.Join(failure, err)
		}
		found := make([]K, 0, len(chunk))
		err := Run(ctx, c.Read(chunk, func(k K, _ V) { found = append(found, k) }))
		if errors.Is(err, errs.ErrClosed) || errors.Is(err, errs.ErrUnavailable) {
			return err
		}
		// A load leaves no copy, and the echo of a recent write is about to drop one.
		_ = c.AwaitNotices(ctx) // without a link, copies are timed
		if c.fetchBack(ctx, found); ctx.Err() != nil {
			return errors.Join(failure, ctx.Err())
		}
		if failure == nil {
			failure = err
		}
	}
	return failure
}

// DeletePrefix deletes the keys whose text starts with prefix, at BulkRate.
func (c *Cache[K, V]) DeletePrefix(ctx context.Context, prefix string) error {
	switch {
	case c.cfg.ReadOnly:
		return ErrReadOnly
	case c.closed.Load():
		return errs.ErrClosed
	}
	defer c.dropPrefix(c.prefix + prefix)
	return c.master.Scan(ctx, c.prefix+prefix, c.cfg.BulkRate, func(found []string) error {
		keys := make([]K, 0, len(found))
		for _, key := range found {
			if k, ok := c.parse(key); ok { // "shop:user:1" is no key of a cache "shop" with integer keys
				keys = append(keys, k)
			}
		}
		return c.Delete(ctx, keys)
	})
}

// dropPrefix drops what a scan cannot find: answers that never reached Redis,
// and copies of keys whose deletion by someone else has yet to be noticed.
func (c *Cache[K, V]) dropPrefix(prefix string) {
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		for _, f := range s.flights {
			if strings.HasPrefix(f.redisKey, prefix) {
				f.retire()
			}
		}
		s.mu.Unlock()
	}
	for k := range c.values.All() {
		if strings.HasPrefix(c.Key(k), prefix) {
			c.drop(k)
		}
	}
	c.absent.Clear()
}
