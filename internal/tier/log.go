package tier

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hotset-cache/hotset/internal/errs"
)

// quietTime is the least time between two warnings of one kind, so that a
// fault that hits only some calls does not flood the log.
const quietTime = 10 * time.Second

// A condition is a trouble that the log reports when it begins and when it ends.
type condition struct {
	holds      atomic.Bool
	quietUntil atomic.Int64
}

func (s *condition) begins(now int64) bool {
	if now < s.quietUntil.Load() || !s.holds.CompareAndSwap(false, true) {
		return false
	}
	s.quietUntil.Store(later(now, quietTime))
	return true
}

func (s *condition) ends() bool { return s.holds.Load() && s.holds.CompareAndSwap(true, false) }

// sawRedis takes note of whether a read reached Redis.
func (c *Cache[K, V]) sawRedis(away bool, err error) {
	switch {
	case !away:
		if c.redisAway.ends() {
			c.cfg.Logger.Info("hotset: Redis answers reads again")
		}
	case !c.closed.Load() && !errors.Is(err, context.Canceled) && c.redisAway.begins(c.clock.Now()):
		c.cfg.Logger.Warn("hotset: Redis does not answer reads", "error", err)
	}
}

// sawLoad takes note of how a call of the loader ended. Nobody else hears of a
// refresh that fails. The error's text stays out, since it may quote a key or a value.
func (c *Cache[K, V]) sawLoad(err error) {
	switch {
	case err == nil:
		if c.loaderFails.ends() {
			c.cfg.Logger.Info("hotset: the loader succeeds again")
		}
	case !c.closed.Load() && c.loaderFails.begins(c.clock.Now()):
		c.cfg.Logger.Warn("hotset: the loader fails",
			"panic", errors.Is(err, errs.ErrPanic), "timeout", errors.Is(err, context.DeadlineExceeded))
	}
}
