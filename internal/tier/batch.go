package tier

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hotset-cache/hotset/internal/errs"
	"github.com/hotset-cache/hotset/internal/wire"
)

const (
	// window is how many keys of one Read are in flight at once, which bounds its memory.
	window = 4 * maxLoadBatch
	// maxErrors is how many distinct failures a Read spells out.
	maxErrors = 16
)

// A Read asks one cache for some keys. It does nothing until it is given to Run.
type Read interface {
	// recall answers what it can without Redis, and reports whether keys remain for a round.
	recall(ctx context.Context) bool
	// board adds to trips what the round needs. It runs no code of the user's:
	// a panic from here until the trips are sent would strand their flights.
	board(ctx context.Context, trips *trips)
	// collect waits for the round's flights.
	collect(ctx context.Context)
	result() error
}

// Run performs reads, of any caches, so that those on one Redis client share
// round trips. It returns the failures of all of them; an absent key is none.
func Run(ctx context.Context, reads ...Read) error {
	for {
		more := false
		for _, r := range reads {
			more = r.recall(ctx) || more
		}
		if !more {
			break
		}
		var round trips
		for _, r := range reads {
			r.board(ctx, &round)
		}
		round.send(ctx)
		for _, r := range reads {
			r.collect(ctx)
		}
	}
	var failures []error
	for _, r := range reads {
		failures = append(failures, r.result())
	}
	return errors.Join(failures...)
}

// A trip is one call to Redis for the flights of several caches.
type trip struct {
	client  *wire.Client
	call    wire.Call
	settles []func(late bool)
	left    error // why the caller did not wait for the answer
}

type trips []*trip

func (ts *trips) to(client *wire.Client) *trip {
	i := slices.IndexFunc(*ts, func(t *trip) bool { return t.client == client })
	if i < 0 {
		i, *ts = len(*ts), append(*ts, &trip{client: client})
	}
	return (*ts)[i]
}

func (ts trips) send(ctx context.Context) {
	for _, t := range ts {
		t.left = send(ctx, t.client, &t.call, func(late bool) {
			for _, settle := range t.settles {
				settle(late)
			}
		})
	}
}

// embark adds the fetches of flights to t.
func (c *Cache[K, V]) embark(t *trip, flights []*flight[K, V]) {
	type mark struct{ cmds, values int }
	marks := make([]mark, 0, len(flights)+1)
	marks = append(marks, mark{len(t.call.Cmds), len(t.call.Values)})
	for i, f := range flights {
		c.cfg.Source.Ask(&t.call, f.redisKey)
		marks = append(marks, mark{len(t.call.Cmds), len(t.call.Values)})
		if i == 0 { // the others will ask for as much
			t.call.Cmds = slices.Grow(t.call.Cmds, (marks[1].cmds-marks[0].cmds)*(len(flights)-1))
			t.call.Values = slices.Grow(t.call.Values, (marks[1].values-marks[0].values)*(len(flights)-1))
		}
	}
	t.settles = append(t.settles, func(late bool) {
		var jobs []*job[K, V]
		for i, f := range flights {
			from, to := marks[i], marks[i+1]
			if j, ok := c.settle(f, t.call.Cmds[from.cmds:to.cmds], t.call.Values[from.values:to.values], late); ok {
				jobs = append(jobs, j)
			}
		}
		c.startLoads(jobs)
	})
}

// boardAll boards a flight for each key, and returns the tickets and the flights to fetch.
func (c *Cache[K, V]) boardAll(ctx context.Context, keys []K) (tickets []ticket[K, V], led []*flight[K, V]) {
	now, epoch := c.clock.Now(), c.epoch()
	spares := make([]flight[K, V], len(keys))
	tickets, led = make([]ticket[K, V], len(keys)), make([]*flight[K, V], 0, len(keys))
	for i, k := range keys {
		if tickets[i] = c.board(ctx, k, &spares[i], now, epoch); tickets[i].leads {
			led = append(led, &spares[i])
		}
	}
	return tickets, led
}

// Read returns the Read that gives yield each of keys that has a value, on the
// goroutine that calls Run. A key that is listed twice is given twice.
func (c *Cache[K, V]) Read(keys []K, yield func(K, V)) Read {
	return &batch[K, V]{cache: c, unseen: keys, yield: yield}
}

type batch[K wire.Key, V any] struct {
	cache  *Cache[K, V]
	yield  func(K, V)
	unseen []K
	missed []K   // L1 lacks them, and they are not on a flight
	start  int64 // when the keys in missed were first fetched

	tickets []ticket[K, V]
	trip    *trip

	failures []error
	untold   int
}

func (b *batch[K, V]) recall(ctx context.Context) bool {
	c := b.cache
	if len(b.missed) == 0 {
		b.scan(ctx)
	}
	if len(b.missed) == 0 {
		return false
	}
	if err := c.mayTry(ctx, c.clock.Now()-b.start); err != nil {
		for _, k := range b.missed {
			v, err := c.failed(k, err)
			b.deliver(k, v, err)
		}
		b.missed = b.missed[:0]
	}
	return true
}

func (b *batch[K, V]) board(ctx context.Context, trips *trips) {
	var led []*flight[K, V]
	if b.tickets, led = b.cache.boardAll(ctx, b.missed); len(led) > 0 {
		b.trip = trips.to(b.cache.reader)
		b.cache.embark(b.trip, led)
	}
	b.missed = b.missed[:0]
}

// scan answers keys from L1 until a window of them has missed.
func (b *batch[K, V]) scan(ctx context.Context) {
	c := b.cache
	for ; len(b.unseen) > 0 && len(b.missed) < window; b.unseen = b.unseen[1:] {
		k := b.unseen[0]
		it, _ := c.values.Get(k)
		if v, known, err := c.recall(ctx, k, it); known {
			b.deliver(k, v, err)
			continue
		}
		if b.missed == nil {
			b.missed = make([]K, 0, min(len(b.unseen), window))
		}
		b.missed = append(b.missed, k)
	}
	if len(b.missed) > 0 {
		b.start = c.clock.Now()
	}
}

func (b *batch[K, V]) collect(ctx context.Context) {
	for _, t := range b.tickets {
		if t.leads && b.trip.left != nil {
			v, err := b.cache.failed(t.key, b.trip.left)
			b.deliver(t.key, v, err)
		} else if v, retry, err := b.cache.redeem(ctx, t); retry {
			b.missed = append(b.missed, t.key)
		} else {
			b.deliver(t.key, v, err)
		}
	}
	b.tickets = nil
}

func (b *batch[K, V]) deliver(k K, v V, err error) {
	switch {
	case err == nil:
		b.yield(k, v)
	case errors.Is(err, errs.ErrNotFound):
	case len(b.failures) == maxErrors:
		b.untold++
	case !slices.ContainsFunc(b.failures, func(told error) bool { return told.Error() == err.Error() }):
		b.failures = append(b.failures, err)
	}
}

func (b *batch[K, V]) result() error {
	if b.untold > 0 {
		return fmt.Errorf("%w\nand %d more keys failed", errors.Join(b.failures...), b.untold)
	}
	return errors.Join(b.failures...)
}
