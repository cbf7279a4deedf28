package tier

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/errs"
	"github.com/hotset-cache/hotset/internal/wire"
)

// loadsAwaited is how many loads in a row, each using all of LoadTimeout, a caller waits for.
const loadsAwaited = 3

var errOwed = fmt.Errorf("%w: a Delete of the key has yet to reach it", errs.ErrUnavailable)

// A solo is everything that fetching one key needs, in one allocation.
type solo[K comparable, V any] struct {
	flight flight[K, V]
	call   wire.Call
	values [1]wire.Value
}

// fetch is Get for a key that L1 does not know.
func (c *Cache[K, V]) fetch(ctx context.Context, k K) (V, error) {
	start := c.clock.Now()
	for now := start; ; now = c.clock.Now() {
		if err := c.mayTry(ctx, now-start); err != nil {
			return c.failed(k, err)
		}
		s := new(solo[K, V])
		t := c.board(ctx, k, &s.flight, now, c.epoch())
		if t.leads {
			s.call.Values = s.values[:0]
			c.cfg.Source.Ask(&s.call, t.redisKey)
			err := send(ctx, c.reader, &s.call, func(late bool) {
				if j, ok := c.settle(&s.flight, s.call.Cmds, s.call.Values, late); ok {
					c.startLoads([]*job[K, V]{j})
				}
			})
			if err != nil {
				return c.failed(k, err)
			}
		}
		if v, retry, err := c.redeem(ctx, t); !retry {
			return v, err
		}
	}
}

// Refetch is Get past L1, for a caller that has seen Redis differ from it.
func (c *Cache[K, V]) Refetch(ctx context.Context, k K) (V, error) {
	c.drop(k)
	return c.fetch(ctx, k)
}

// mayTry reports why a caller that has spent some nanoseconds on a key must give up.
func (c *Cache[K, V]) mayTry(ctx context.Context, spent int64) error {
	if c.closed.Load() {
		return errs.ErrClosed
	}
	if limit := loadsAwaited*c.cfg.LoadTimeout + c.cfg.Lease; time.Duration(spent) > limit {
		return fmt.Errorf("no other instance's load has succeeded in %v: %w", limit, context.DeadlineExceeded)
	}
	return ctx.Err()
}

// send makes call and then runs settle. If ctx ends first, send returns an
// error and settle runs late, for the sake of the other callers on board.
func send(ctx context.Context, client *wire.Client, call *wire.Call, settle func(late bool)) error {
	if ctx.Done() != nil {
		// The call ends and its caller leaves in either order; the second starts settle.
		var arrivals atomic.Int32
		call.Keep = true
		call.Ended = func() {
			if arrivals.Add(1) == 2 {
				go settle(true)
			}
		}
	}
	arrive := call.Ended
	if err := client.Do(ctx, call); wire.Abandoned(err) {
		arrive()
		return err
	}
	settle(false) // each command holds its own error
	return nil
}

// settle acts on Redis's answer to f. It lands f, or sees that it will land, or
// returns the job that the caller must start.
func (c *Cache[K, V]) settle(f *flight[K, V], cmds []redis.Cmder, values []wire.Value, late bool) (*job[K, V], bool) {
	r := c.answer(cmds, values)
	if f.owed {
		r = Reply[V]{State: Failed, Err: errOwed}
	}
	if r.Big {
		c.CountBig(f.redisKey, r.Size)
	}
	away := r.State == Failed && errors.Is(r.Err, errs.ErrUnavailable)
	if !f.owed {
		c.sawRedis(away, r.Err)
	}
	switch {
	case r.State == Found:
		c.found(f, &r)
	case r.State == Again:
		f.retry = true
		c.land(f, false)
	case r.State == Absent:
		f.hit = true
		c.notFound(f, r.TTL)
	case c.cfg.exists() && (r.State != Failed || away):
		return c.consultOrigin(f, &r, late)
	case away:
		c.fail(r.Err, f)
	case r.State == Damaged || r.State == Failed:
		c.values.Delete(f.key)
		c.fail(KeyError(f.redisKey, r.Err), f)
	default: // without a loader, another cache's lease is no value either
		c.notFound(f, -1)
	}
	return nil, false
}

func (c *Cache[K, V]) answer(cmds []redis.Cmder, values []wire.Value) (r Reply[V]) {
	defer func() {
		if p := recover(); p != nil {
			r = Reply[V]{State: Failed, Err: errs.Panicked(p)}
		}
	}()
	return c.cfg.Source.Answer(cmds, values)
}

func (c *Cache[K, V]) found(f *flight[K, V], r *Reply[V]) {
	var err error
	if f.item, err = c.newItem(r); err != nil {
		c.fail(KeyError(f.redisKey, err), f)
		return
	}
	f.hit = true
	f.item.terms = c.termsFor(f, r.TTL)
	c.planUpkeep(f)
	c.land(f, true)
}

// notFound lands f with no value, and remembers that for NotFoundTTL, or for ttl if that is shorter and not negative.
func (c *Cache[K, V]) notFound(f *flight[K, V], ttl time.Duration) {
	if ttl < 0 || ttl > c.cfg.NotFoundTTL {
		ttl = c.cfg.NotFoundTTL
	}
	f.err = errs.ErrNotFound
	f.item.terms = c.termsFor(f, ttl)
	c.land(f, true)
}

// Ask sends commands that only read to the master, past L1. A caller that gets
// an error must not touch them if wire.Abandoned says so.
func (c *Cache[K, V]) Ask(ctx context.Context, keys []K, call *wire.Call) error {
	if err := c.prepare(ctx, keys); err != nil {
		return err
	}
	return c.master.Do(ctx, call)
}
