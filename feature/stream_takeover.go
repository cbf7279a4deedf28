package feature

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

// round delivers the next page of events whose lease has run out, after the
// upkeep that opens a round.
func (c *streamConsumer) round(ctx context.Context) error {
	if c.cursor == (streamID{}) {
		c.nextRound = time.Now().Add(c.opts.Lease / 3)
		if err := c.survey(ctx); err != nil {
			return err
		}
		if err := c.prune(ctx); err != nil {
			return err
		}
	}
	overdue, err := c.pending(ctx, c.group, c.opts.Lease, c.cursor, c.redis.MaxElements())
	if c.cursor = (streamID{}); len(overdue) == 0 {
		return err
	}
	if len(overdue) == c.redis.MaxElements() {
		c.cursor = streamParseID(overdue[len(overdue)-1].ID).next()
	}
	batch, err := c.claim(ctx, overdue)
	if len(batch) > 0 {
		_, err = c.deliver(ctx, batch)
	}
	return err
}

// claim returns those overdue events that no other consumer takes first. It
// reads them apart from the claim, because servers differ in what XCLAIM
// answers for an event that is gone.
func (c *streamConsumer) claim(ctx context.Context, overdue []redis.XPendingExt) ([]streamDelivery, error) {
	var reads, claims []redis.Cmder
	for _, p := range overdue {
		reads = append(reads, redis.NewXMessageSliceCmd(ctx, "xrange", c.opts.Name, p.ID, p.ID))
		claims = append(claims, redis.NewStringSliceCmd(ctx, "xclaim", c.opts.Name, c.group, c.name,
			c.opts.Lease.Milliseconds(), p.ID, "retrycount", p.RetryCount+1, "justid"))
	}
	if err := c.redis.Write(ctx, append(reads, claims...)...); err != nil {
		return nil, err
	}
	var batch []streamDelivery
	var gone []string
	for i, p := range overdue {
		if found := reads[i].(*redis.XMessageSliceCmd).Val(); len(found) == 0 {
			gone = append(gone, p.ID)
		} else if len(claims[i].(*redis.StringSliceCmd).Val()) > 0 {
			batch = append(batch, streamDelivery{found[0], p.RetryCount + 1, time.Since(c.lastAccepted) < p.Idle})
		}
	}
	if len(gone) > 0 {
		c.log.Error("hotset: events were removed from the stream before they were acknowledged", "events", len(gone))
	}
	c.count(func(n *StreamStats) {
		n.Lost += uint64(len(gone))
		n.Redelivered += uint64(len(batch))
	})
	return batch, c.ack(ctx, gone)
}

// streamForget removes a consumer unless it holds events, which would go with it.
var streamForget = wire.NewScript(`
local held = redis.call('XPENDING', KEYS[1], ARGV[1], '-', '+', 1, ARGV[2])
if held and #held > 0 then return 0 end
return redis.call('XGROUP', 'DELCONSUMER', KEYS[1], ARGV[1], ARGV[2])`)

// prune removes the names that ended processes leave in the group. A live
// consumer that it takes for one is back with its next event.
func (c *streamConsumer) prune(ctx context.Context) error {
	if time.Now().Before(c.nextPrune) {
		return nil
	}
	silence := streamIdleLeases * c.opts.Lease
	c.nextPrune = time.Now().Add(silence)
	list := redis.NewXInfoConsumersCmd(ctx, c.opts.Name, c.group)
	if err := c.redis.Read(ctx, list); err != nil {
		return err
	}
	var cmds []redis.Cmder
	for _, other := range list.Val() {
		if other.Name != c.name && other.Idle >= silence {
			cmds = append(cmds, streamForget.Cmd(1, c.opts.Name, c.group, other.Name))
		}
	}
	return c.redis.Write(ctx, cmds...)
}
