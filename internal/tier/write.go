package tier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/errs"
	"github.com/hotset-cache/hotset/internal/wire"
)

// ErrReadOnly reports a write to a cache with Config.ReadOnly.
var ErrReadOnly = errors.New("hotset: the cache is read-only")

// Write sends commands that change keys, once, and keeps L1 coherent with them.
// After an error the commands must not be touched. redis.Nil is no error.
func (c *Cache[K, V]) Write(ctx context.Context, keys []K, cmds ...redis.Cmder) error {
	err := c.WriteAround(ctx, keys, cmds...)
	if err == nil && !c.cfg.WriteAround {
		c.refills.add(keys, payload(cmds))
	}
	return err
}

// payload returns about how many bytes cmds store.
func payload(cmds []redis.Cmder) (size int) {
	for _, cmd := range cmds {
		for _, arg := range cmd.Args() {
			text, _ := arg.(string)
			size += len(text)
		}
	}
	return size
}

// WriteAround is Write without the refill of L1, for keys that are unlikely to be read next.
func (c *Cache[K, V]) WriteAround(ctx context.Context, keys []K, cmds ...redis.Cmder) error {
	if c.cfg.ReadOnly {
		return ErrReadOnly
	}
	err := c.prepare(ctx, keys)
	if err == nil {
		err = c.commit(ctx, cmds)
	}
	c.wrote(keys, err)
	return err
}

// Delete removes keys. In a cache with a loader, it remembers those that it fails to remove.
func (c *Cache[K, V]) Delete(ctx context.Context, keys []K) error {
	switch {
	case c.cfg.ReadOnly:
		return ErrReadOnly
	case c.closed.Load():
		return errs.ErrClosed
	}
	var failure error
	for chunk := range slices.Chunk(keys, window) {
		cmds, _ := c.unlinks(ctx, chunk)
		err := c.commit(ctx, cmds)
		if c.cfg.exists() && (isOutage(err) || err != nil && ctx.Err() != nil) {
			c.owe(chunk) // before the drop, or a fetch in between would bring the value back
		}
		c.wrote(chunk, err)
		if failure == nil || errors.Is(err, errs.ErrOutcomeUnknown) {
			failure = err
		}
	}
	return failure
}

// unlinks returns the commands that delete keys, and how many keys each takes.
func (c *Cache[K, V]) unlinks(ctx context.Context, keys []K) (cmds []redis.Cmder, each int) {
	if each = c.master.MaxElements(); c.master.Cluster() {
		each = 1
	}
	for chunk := range slices.Chunk(keys, each) {
		args := append(make([]any, 0, 1+len(chunk)), "unlink")
		for _, k := range chunk {
			args = append(args, c.Key(k))
		}
		cmds = append(cmds, redis.NewIntCmd(ctx, args...))
	}
	return cmds, each
}

// prepare makes keys fit to be read or changed in Redis itself.
func (c *Cache[K, V]) prepare(ctx context.Context, keys []K) error {
	if c.closed.Load() {
		return errs.ErrClosed
	}
	// A remembered Delete must go first:
	//  1. Delete(k) fails and is remembered.
	//  2. Redis returns, and Set(k) succeeds.
	//  3. The replay would erase that write.
	if slices.ContainsFunc(keys, c.debts.has) && c.repay(ctx, keys) != nil {
		return errors.Join(errOwed, ctx.Err())
	}
	return nil
}

// commit sends cmds. Its error is errs.ErrUnavailable only if none of them was applied.
func (c *Cache[K, V]) commit(ctx context.Context, cmds []redis.Cmder) error {
	if len(cmds) == 0 {
		return nil
	}
	err := c.master.Write(ctx, cmds...)
	if err == nil || wire.Abandoned(err) || errors.Is(err, errs.ErrOutcomeUnknown) {
		return err
	}
	for _, cmd := range cmds {
		if errors.Is(cmd.Err(), errs.ErrOutcomeUnknown) {
			return cmd.Err()
		}
		if cmd.Err() == nil && errors.Is(err, errs.ErrUnavailable) {
			return errors.Join(fmt.Errorf("%w: only some keys were written: %s", errs.ErrOutcomeUnknown, err.Error()), ctx.Err())
		}
	}
	return err
}

// wrote drops keys after a write that ended with err: rule 3. No drop is needed
// before the write, since what is read until now is concurrent with it.
func (c *Cache[K, V]) wrote(keys []K, err error) {
	if errors.Is(err, errs.ErrOutcomeUnknown) {
		// The write may land after the next fetch, on a link that has just shown itself unreliable.
		held := slices.Clone(keys)
		c.unsettle(held, 1)
		time.AfterFunc(c.cfg.MaxLag, func() { c.unsettle(held, -1) })
	}
	for _, k := range keys {
		c.drop(k)
	}
}

func (c *Cache[K, V]) unsettle(keys []K, writes int) {
	for _, k := range keys {
		s := c.shardOf(k)
		s.mu.Lock()
		if s.unsettled == nil {
			s.unsettled = map[K]int{}
		}
		if s.unsettled[k] += writes; s.unsettled[k] == 0 {
			delete(s.unsettled, k)
		}
		if len(s.unsettled) == 0 {
			s.unsettled = nil
		}
		s.mu.Unlock()
	}
}
