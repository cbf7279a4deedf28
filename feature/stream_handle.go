package feature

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

// An EventHandler acts on one or more events, oldest first, and acknowledges
// them all by returning nil. It must be safe to repeat.
//
// After an error or a panic it gets the same events one at a time, so that a
// bad one holds up no other. An event that fails alone comes again after the
// Lease, until MaxDeliveries. Two errors say more: ErrDamaged rejects the event
// at once, and ErrUnavailable, like ErrOutcomeUnknown, never does.
type EventHandler func(ctx context.Context, events []Event) error

// DeleteOnEvent returns the handler that turns change events into cache
// deletes. It reads a key from the named field of each event and passes them to
// del, the Delete method of any cache. An event without such a key is rejected.
func DeleteOnEvent[K Key](field string, del func(context.Context, ...K) error) EventHandler {
	return func(ctx context.Context, events []Event) error {
		keys := make([]K, len(events))
		for i, event := range events {
			text, found := event.Fields[field]
			key, ok := wire.ParseKey[K](text)
			if !found || !ok {
				return fmt.Errorf("%w: event %s has no field %q that holds a key of type %T", errs.ErrDamaged, event.ID, field, key)
			}
			keys[i] = key
		}
		return del(ctx, keys...)
	}
}

// A streamDelivery is an event in a consumer's hands for the nth time.
type streamDelivery struct {
	redis.XMessage
	nth int64
	// overtaken says that the handler has accepted another event since the last delivery of this one.
	overtaken bool
}

// event returns a new copy each time, since a handler may change it and then fail.
func (d streamDelivery) event() Event {
	fields := make(map[string]string, len(d.Values))
	for name, value := range d.Values {
		fields[name], _ = value.(string)
	}
	return Event{d.ID, fields}
}

// deliver has the handler act on a batch, and acknowledges what it accepts or rejects.
func (c *streamConsumer) deliver(ctx context.Context, batch []streamDelivery) (accepted int, err error) {
	ids := make([]string, len(batch))
	for i, d := range batch {
		ids[i] = d.ID
	}
	renewal := time.NewTicker(c.opts.Lease / 3)
	defer renewal.Stop()
	failure := c.call(ctx, batch, ids, renewal.C)
	if failure == nil {
		c.accept(len(batch))
		return len(batch), c.ack(ctx, ids)
	}
	var done []string
	for i, d := range batch {
		if ctx.Err() != nil {
			break
		}
		// An outage is not one event's fault, so it ends the search for that event.
		if len(batch) > 1 && !streamOutage(failure) {
			failure = c.call(ctx, batch[i:i+1], ids, renewal.C)
		}
		if failure == nil {
			c.accept(1)
			accepted++
			done = append(done, d.ID)
		} else if ctx.Err() == nil && c.fail(ctx, d, failure) {
			done = append(done, d.ID)
		}
	}
	return accepted, c.ack(ctx, done)
}

func streamOutage(err error) bool {
	return errors.Is(err, errs.ErrUnavailable) || errors.Is(err, errs.ErrOutcomeUnknown)
}

// call runs the handler on a goroutine that it may end, and meanwhile renews the lease on held.
func (c *streamConsumer) call(ctx context.Context, batch []streamDelivery, held []string, renewal <-chan time.Time) error {
	events := make([]Event, len(batch))
	for i, d := range batch {
		events[i] = d.event()
	}
	ctx, cancel := context.WithTimeout(ctx, c.opts.HandleTimeout)
	defer cancel()
	result := errs.Go("handler", func() error { return c.handle(ctx, events) })
	for {
		select {
		case err := <-result:
			return err
		case <-ctx.Done():
			return <-result
		case <-renewal:
			args := streamArgs(held, "xclaim", c.opts.Name, c.group, c.name, 0)
			_ = c.redis.Write(ctx, redis.NewCmd(ctx, append(args, "justid")...)) // at worst, the events come twice
		}
	}
}

func streamArgs(ids []string, head ...any) []any {
	head = slices.Grow(head, len(ids)+1)
	for _, id := range ids {
		head = append(head, id)
	}
	return head
}

func (c *streamConsumer) accept(events int) {
	c.lastAccepted = time.Now()
	c.count(func(n *StreamStats) { n.Handled += uint64(events) })
}

// fail records a failed delivery, and reports whether it moved the event to the Rejected stream.
func (c *streamConsumer) fail(ctx context.Context, d streamDelivery, failure error) (rejected bool) {
	c.count(func(n *StreamStats) {
		n.Failed++
		n.LastError = failure
	})
	if time.Now().After(c.nextWarning) { // the error may quote the event, so it stays out of the log
		c.nextWarning = time.Now().Add(time.Minute)
		c.log.Warn("hotset: the handler failed; Stats has its error", "event", d.ID, "panic", errors.Is(failure, errs.ErrPanic))
	}
	// While the handler accepts nothing at all, the fault is not this event's.
	hopeless := d.nth >= int64(c.opts.MaxDeliveries) && d.overtaken
	if streamOutage(failure) || !hopeless && !errors.Is(failure, errs.ErrDamaged) {
		return false
	}
	// The copy comes first: a crash in between leaves the event in both streams.
	rejects := c.Rejected(c.group)
	if _, err := rejects.add(ctx, []map[string]string{d.event().Fields}); err != nil {
		c.count(func(n *StreamStats) {
			n.LastError = fmt.Errorf("%w; event %s stays pending, since it could not be rejected: %w", failure, d.ID, err)
		})
		return false
	}
	c.count(func(n *StreamStats) { n.Rejected++ })
	if time.Now().After(c.nextAlarm) {
		c.nextAlarm = time.Now().Add(time.Minute)
		c.log.Error("hotset: an event was rejected; Stats counts any more", "event", d.ID, "deliveries", d.nth, "to", rejects.opts.Name)
	}
	return true
}

// streamAckGrace is how long an acknowledgement may outlast Consume's context,
// so that a clean shutdown does not repeat finished work.
const streamAckGrace = 250 * time.Millisecond

func (c *streamConsumer) ack(ctx context.Context, ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(streamAckGrace, cancel) })()
	return c.redis.Read(lingering, redis.NewIntCmd(ctx, streamArgs(ids, "xack", c.opts.Name, c.group)...)) // safe to repeat
}
