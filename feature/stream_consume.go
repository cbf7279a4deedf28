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
	// streamNoBlock is how go-redis is told that a read must not wait.
	streamNoBlock = -1
	// streamPatience is how long after that a reply is given up on.
	streamPatience = 3 * time.Second
	// streamIdleLeases is how many leases pass before a silent consumer is forgotten.
	streamIdleLeases = 10
	// A handler is quick if this many full batches fit in a lease.
	streamQuickShare = 30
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
		return errors.New("feature: Consume needs a group name and a handler")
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
			return fmt.Errorf("feature: consuming %q: %w", s.opts.Name, err)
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

	quick bool            // the last batch was full, and soon accepted
	ahead chan streamRead // the next batch, if it has been asked for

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
	batch, err := c.next(ctx)
	if len(batch) == 0 {
		return err
	}
	began := time.Now()
	accepted, err := c.deliver(ctx, batch)
	c.quick = accepted == c.redis.MaxElements() && time.Since(began) < c.opts.Lease/streamQuickShare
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

type streamRead struct {
	batch []streamDelivery
	err   error
}

// next returns new events. While a quick handler works off a backlog, it also
// asks for the batch after. Nobody renews that one's lease: should the handler
// turn slow, another consumer takes it.
func (c *streamConsumer) next(ctx context.Context) ([]streamDelivery, error) {
	var got streamRead
	switch {
	case c.ahead != nil:
		got, c.ahead = <-c.ahead, nil
	case c.cursor != (streamID{}): // the round has more
		got = c.read(ctx, streamNoBlock)
	default:
		got = c.read(ctx, min(c.opts.Lease/2, streamLongestBlock))
	}
	if c.quick && len(got.batch) == c.redis.MaxElements() {
		ahead := make(chan streamRead, 1)
		go func() { ahead <- c.read(ctx, streamNoBlock) }()
		c.ahead = ahead
	}
	return got.batch, got.err
}

// read waits a while for events that the group has not seen. If its reply is
// lost, they are pending, and a later round finds them.
func (c *streamConsumer) read(ctx context.Context, block time.Duration) streamRead {
	ctx, cancel := context.WithTimeout(ctx, block+streamPatience)
	defer cancel()
	// Only go-redis can build a command that may block past the client's
	// ReadTimeout. This pipeline is never run.
	cmd := c.opts.Redis.Pipeline().XReadGroup(ctx, &redis.XReadGroupArgs{
		Group: c.group, Consumer: c.name, Streams: []string{c.opts.Name, ">"},
		Count: int64(c.redis.MaxElements()), Block: block,
	})
	if err := c.redis.Alone(ctx, true, cmd); err != nil {
		return streamRead{err: err}
	}
	var batch []streamDelivery
	for _, stream := range cmd.Val() {
		batch = slices.Grow(batch, len(stream.Messages))
		for _, message := range stream.Messages {
			batch = append(batch, streamDelivery{XMessage: message, nth: 1})
		}
	}
	return streamRead{batch: batch}
}
