package feature

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

const (
	// streamFirstPause doubles with each failure in a row, up to the lease.
	streamFirstPause = 50 * time.Millisecond
	// streamLongestBlock bounds how long a read waits in Redis, and so outlives its Consume.
	streamLongestBlock = time.Second
	// streamPatience is how long after that a reply is given up on.
	streamPatience = 3 * time.Second
	// streamIdleLeases is how many leases pass before a silent consumer is forgotten.
	streamIdleLeases = 10
)

// Consume gives the stream's events to handle until ctx ends, and then returns
// ctx's error as soon as no call of handle is running. It waits out any outage,
// and returns early only if Redis refuses it or the client is closed.
//
// All calls with one group, on any instance, share the events between them.
// Every group gets every event, and a new one starts with the oldest in the
// stream. An event may come more than once, and then also out of order.
//
// Each call occupies one connection of the client's pool while it waits.
func (s *Stream) Consume(ctx context.Context, group string, handle EventHandler) error {
	if group == "" || handle == nil {
		return errors.New("hotset: Consume needs a group name and a handler")
	}
	host, _ := os.Hostname() // only to help whoever reads XINFO CONSUMERS
	c := &streamConsumer{
		Stream: s, group: group, name: host + "-" + rand.Text()[:10], handle: handle,
		log: s.opts.Logger.With("stream", s.opts.Name, "group", group),
	}
	for closed := 0; ; {
		err := c.step(ctx)
		// A client closes its own connections in a failover, so once proves nothing.
		if closed++; !errors.Is(err, redis.ErrClosed) {
			closed = 0
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			if c.away > 0 {
				c.log.Info("hotset: consuming again")
			}
			c.away = 0
		case streamGone(err):
			c.joined = false
			c.pause(ctx, streamFirstPause)
		case wire.Refused(err), closed > 1:
			return fmt.Errorf("hotset: consuming %q: %w", s.opts.Name, err)
		default:
			if c.away == 0 {
				c.log.Warn("hotset: not consuming; waiting for Redis", "error", err)
			}
			c.away = c.longer(c.away)
			c.pause(ctx, c.away)
		}
	}
}

// streamGone reports whether err says that a group or its stream is missing, or
// went away under a blocked read. Redis 6 wraps such a reply if a script met it.
func streamGone(err error) bool {
	return wire.Refused(err) && slices.ContainsFunc([]string{"NOGROUP", "UNBLOCKED", "no such key"}, func(sign string) bool {
		return strings.Contains(err.Error(), sign)
	})
}

// A streamConsumer is the state of one call of Consume.
type streamConsumer struct {
	*Stream
	group, name string
	handle      EventHandler
	log         *slog.Logger

	joined, everJoined bool
	away               time.Duration // the pause while Redis fails
	stalled            time.Duration // the pause while the handler fails on all new events
	lastAccepted       time.Time

	// A round walks the pending events whose lease has run out, a page per step.
	nextRound time.Time
	cursor    streamID // zero between rounds
	nextPrune time.Time

	nextWarning, nextAlarm time.Time // a flood of bad events is not one of log lines
}

// step does at most one batch of old events and one of new ones, so that neither starves the other.
func (c *streamConsumer) step(ctx context.Context) error {
	if !c.joined {
		if err := c.join(ctx); err != nil {
			return err
		}
	}
	if c.cursor != (streamID{}) || !time.Now().Before(c.nextRound) {
		if err := c.round(ctx); err != nil {
			return err
		}
	}
	batch, err := c.read(ctx)
	if len(batch) == 0 {
		return err
	}
	accepted, err := c.deliver(ctx, batch)
	if accepted > 0 {
		c.stalled = 0
	} else if err == nil {
		c.stalled = c.longer(c.stalled)
		c.pause(ctx, c.stalled)
	}
	return err
}

func (c *streamConsumer) longer(pause time.Duration) time.Duration {
	return min(max(2*pause, streamFirstPause), c.opts.Lease/2, time.Second)
}

func (c *streamConsumer) pause(ctx context.Context, about time.Duration) {
	select {
	case <-time.After(wire.Jitter(about)):
	case <-ctx.Done():
	}
}

// join makes the stream and the group if they are missing.
func (c *streamConsumer) join(ctx context.Context) error {
	err := c.redis.Write(ctx, redis.NewCmd(ctx, "xgroup", "create", c.opts.Name, c.group, "0", "mkstream"))
	if err != nil && !redis.HasErrorPrefix(err, "BUSYGROUP") {
		return err
	}
	if err == nil && c.everJoined {
		c.count(func(n *StreamStats) { n.Resets++ })
		c.log.Warn("hotset: Redis lost the group or its stream; starting from the oldest event there is")
	}
	c.joined, c.everJoined = true, true
	return nil
}

// read waits a while for events that the group has not seen. If its reply is
// lost, they are pending, and a later round finds them.
func (c *streamConsumer) read(ctx context.Context) ([]streamDelivery, error) {
	block := min(c.opts.Lease/2, streamLongestBlock)
	if c.cursor != (streamID{}) {
		block = -1 // the round has more
	}
	ctx, cancel := context.WithTimeout(ctx, block+streamPatience)
	defer cancel()
	// Only go-redis can build a command that may block past the client's
	// ReadTimeout. This pipeline is never run.
	cmd := c.opts.Redis.Pipeline().XReadGroup(ctx, &redis.XReadGroupArgs{
		Group: c.group, Consumer: c.name, Streams: []string{c.opts.Name, ">"},
		Count: int64(c.redis.MaxElements()), Block: block,
	})
	if err := c.redis.Alone(ctx, true, cmd); err != nil {
		return nil, err
	}
	var batch []streamDelivery
	for _, stream := range cmd.Val() {
		for _, message := range stream.Messages {
			batch = append(batch, streamDelivery{XMessage: message, nth: 1})
		}
	}
	return batch, nil
}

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
