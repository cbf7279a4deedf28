package sketch

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// millis returns a TTL as the scripts take it: rounded up to milliseconds, and
// 0 for none.
func millis(ttl time.Duration) int64 {
	if ttl == 0 || ttl == Forever {
		return 0
	}
	return (ttl - 1).Milliseconds() + 1
}

// reply returns what a script answered, or nil.
func reply(cmd redis.Cmder) any { return cmd.(*redis.Cmd).Val() }

// A turn is a mutex held across calls to Redis. Its waiters leave on their context.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
	}
}

func (t turn) tryTake() bool {
	select {
	case t <- struct{}{}:
		return true
	default:
		return false
	}
}

func (t turn) release() { <-t }
