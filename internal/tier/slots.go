package tier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hotset-cache/hotset/internal/errs"
	"github.com/hotset-cache/hotset/internal/wire"
)

// This file keeps loads within MaxLoads. A loader may read its own cache, and
// the loads that it then waits for run in its slot: if every loader waited for
// a load that waited for a slot, none would finish.

var errCycle = errors.New("its own loader reads it, and would wait for itself")

// inLoad is the context key under which a cache's loader finds its loading.
type inLoad[K wire.Key, V any] struct{ cache *Cache[K, V] }

// A loading is one call of the loader.
type loading[K comparable] struct {
	keys  []K
	call  context.Context //nolint:containedctx // ends with the call, which a context derived from it may outlive
	outer *loading[K]     // the call whose read caused this one
}

// loadingOf returns the running call of c's loader that ctx comes from, or nil.
func (c *Cache[K, V]) loadingOf(ctx context.Context) *loading[K] {
	if l, ok := ctx.Value(inLoad[K, V]{c}).(*loading[K]); ok && l.call.Err() == nil {
		return l
	}
	return nil
}

// asLoader returns the context for a call of the loader.
func (c *Cache[K, V]) asLoader(ctx context.Context, keys []K) context.Context {
	return context.WithValue(ctx, inLoad[K, V]{c}, &loading[K]{keys: keys, call: ctx, outer: c.loadingOf(ctx)})
}

// lendSlot lets f load without a slot if the caller that is about to wait for it is a loader.
func (c *Cache[K, V]) lendSlot(ctx context.Context, f *flight[K, V]) error {
	l := c.loadingOf(ctx)
	if l == nil {
		return nil
	}
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	for ; l != nil && f.fetched; l = l.outer {
		if slices.Contains(l.keys, f.key) {
			f.leave()
			return KeyError(f.redisKey, errCycle)
		}
	}
	f.lent = true
	f.stir()
	return nil
}

// leave takes a caller off f. The caller holds the lock.
func (f *flight[K, V]) leave() {
	if f.callers--; f.callers == 0 {
		f.stir()
	}
}

// stir makes takeSlot look at f again, if it waits there. The caller holds the lock.
func (f *flight[K, V]) stir() {
	select {
	case f.stirred <- struct{}{}:
	default:
	}
}

// takeSlot waits for a place among MaxLoads. It returns the jobs that are to be
// loaded there and the function that frees it, and ends the other jobs. Those
// whose callers have all left are among them, so callers bound the queue.
func (c *Cache[K, V]) takeSlot(ctx context.Context, jobs []*job[K, V]) (wanted []*job[K, V], free func()) {
	if c.loadingOf(ctx) != nil {
		return jobs, func() {}
	}
	if c.trySlot() {
		return jobs, c.freeSlot
	}
	stirred, timeout := make(chan struct{}, 1), time.After(c.cfg.LoadTimeout)
	for {
		lent := false
		wanted = nil
		for _, j := range jobs {
			j.shard.mu.Lock()
			j.stirred, lent = stirred, lent || j.lent
			if j.callers > 0 {
				wanted = append(wanted, j)
			} else {
				j.retire()
			}
			j.shard.mu.Unlock()
		}
		if jobs = wanted; lent || len(jobs) == 0 {
			return jobs, func() {}
		}
		select {
		case c.slots <- struct{}{}:
			return jobs, c.freeSlot
		case <-stirred:
		case <-c.open.Done():
			c.failJobs(errs.ErrClosed, jobs)
			return nil, nil
		case <-timeout:
			c.failJobs(fmt.Errorf("all %d loads that MaxLoads allows were running for %v: %w",
				c.cfg.MaxLoads, c.cfg.LoadTimeout, context.DeadlineExceeded), jobs)
			return nil, nil
		}
	}
}

func (c *Cache[K, V]) trySlot() bool {
	select {
	case c.slots <- struct{}{}:
		return true
	default:
		return false
	}
}

func (c *Cache[K, V]) freeSlot() { <-c.slots }
