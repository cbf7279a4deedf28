package tiered

import "context"

// AwaitNotices returns once the cache has acted on every write that Redis has answered.
func (c *Cache[K, V]) AwaitNotices(ctx context.Context) error { return c.tier.AwaitNotices(ctx) }
