package tier

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/hotset-cache/hotset/internal/errs"
)

const shardCount = 64

// A shard fences the fills of some keys. Its maps are made on first use.
type shard[K comparable, V any] struct {
	mu        sync.Mutex
	flights   map[K]*flight[K, V]      // the current ones
	holders   map[string]*flight[K, V] // this instance's loads, by their lease's token
	unsettled map[K]int                // recent writes that may still land
	_         [32]byte                 // a cache line for each lock
}

// A flight is one attempt to learn a key's value.
//
//	fetching → landed
//	fetching → waiting for another instance's load → landed, to be tried again
//	fetching → following this instance's load → landed
//	fetching → loading, under a lease or locally → landed
type flight[K comparable, V any] struct {
	key      K
	redisKey string
	shard    *shard[K, V]

	// Guarded by shard.mu.
	ctx       context.Context //nolint:containedctx // a caller's, whose values a load sees; nil if nobody wants a load
	done      chan struct{}   // closed on landing; made only if someone has to wait
	dropped   chan struct{}   // closed when it stops being current; made only while it waits for a lease
	followers []*flight[K, V] // they land as it does
	stirred   chan struct{}   // set once it waits for a slot
	callers   int32           // on board, and still waiting
	asked     bool            // its leader is one of them, and no refill
	fetched   bool            // Redis has answered or failed
	lent      bool            // a loader waits for it, so it needs no slot

	// Owned by whoever drives the flight, and readable once it has landed.
	began int64  // what it learns was true at this time or later
	epoch uint32 // of the link, at began
	local bool   // its outcome is not Redis's, so only time bounds it
	owed  bool   // Redis may still hold a value that this instance has deleted
	token string // of the lease it holds or may hold
	outcome[V]
}

type outcome[V any] struct {
	item  item[V]
	err   error // errs.ErrNotFound itself if there is no value
	hit   bool  // Redis knew the answer
	retry bool  // nothing was learned
}

// A ticket is one caller's place on a flight.
type ticket[K comparable, V any] struct {
	*flight[K, V]
	leads     bool // the caller must fetch it
	boarded   int64
	boardedIn uint32 // an epoch
}

// board puts a caller on k's current flight. If there is none, spare becomes
// it. A nil ctx boards only to lead, and wants no load. now and epoch must have
// been read during the call that is being served, before Redis is asked.
func (c *Cache[K, V]) board(ctx context.Context, k K, spare *flight[K, V], now int64, epoch uint32) ticket[K, V] {
	spare.redisKey = c.Key(k)
	spare.key = c.own(k, spare.redisKey)
	s := c.shardOf(k)
	s.mu.Lock()
	defer s.mu.Unlock()
	f, flying := s.flights[k]
	if flying && !f.fetched && now > later(f.began, c.cfg.MaxLag) {
		// Its connection may be silent for good, and its answer would be too old for this caller.
		flying = !f.retire()
	}
	if !flying {
		f = spare
		f.shard, f.began, f.epoch, f.owed = s, now, epoch, c.debts.has(k)
		if s.flights == nil {
			s.flights = map[K]*flight[K, V]{}
		}
		s.flights[f.key] = f
		f.asked = ctx != nil
	} else if ctx != nil {
		f.expectWait()
	}
	if ctx != nil {
		f.callers++
	}
	if f.ctx == nil {
		f.ctx = ctx
	}
	return ticket[K, V]{flight: f, leads: !flying, boarded: now, boardedIn: epoch}
}

func (f *flight[K, V]) expectWait() {
	if f.done == nil {
		f.done = make(chan struct{})
	}
}

// retire makes f no longer current, and reports whether it was. The caller holds the lock.
func (f *flight[K, V]) retire() bool {
	if f.shard.flights[f.key] != f {
		return false
	}
	delete(f.shard.flights, f.key)
	if f.dropped != nil {
		close(f.dropped)
	}
	return true
}

// drop forgets all that is known about k, and all that is being learned.
func (c *copies[K, V]) drop(k K) {
	s := c.shardOf(k)
	s.mu.Lock()
	defer s.mu.Unlock()
	// Removing the copy alone would not do:
	//  1. A flight reads v1 from Redis.
	//  2. Someone writes v2, and the notice finds no copy to remove.
	//  3. The flight leaves v1 in L1, and no further notice comes.
	// Nor may it be boarded (rule 1): the writer's next Get would share v1.
	if f := s.flights[k]; f != nil {
		f.retire()
	}
	// Most notices are of keys that L1 lacks, and Peek takes no lock.
	if _, held := c.values.Peek(k); held && c.values.Delete(k) {
		c.invalidated.Add(1)
	}
	if c.absent.Len() > 0 {
		c.absent.Delete(k)
	}
}

// land publishes f's outcome. If keep is set, the outcome is a value or
// errs.ErrNotFound, with terms, and stays in L1 if f is still current.
func (c *Cache[K, V]) land(f *flight[K, V], keep bool) {
	s := f.shard
	s.mu.Lock()
	if f.retire() && keep {
		c.keep(f) // under the lock: rule 2
	}
	if f.token != "" {
		delete(s.holders, f.token)
	}
	done, followers := f.done, f.followers
	s.mu.Unlock()
	if done != nil {
		close(done)
	}
	for _, follower := range followers {
		follower.outcome = f.outcome
		close(follower.done)
	}
}

func (c *Cache[K, V]) fail(err error, flights ...*flight[K, V]) {
	for _, f := range flights {
		f.err = err
		c.land(f, false)
	}
}

// redeem waits for t's flight, which a leader must have settled, and returns
// the caller's result, unless the caller has to try again.
func (c *Cache[K, V]) redeem(ctx context.Context, t ticket[K, V]) (v V, retry bool, err error) {
	if err := c.wait(ctx, t.flight); err != nil {
		v, err = c.failed(t.key, err)
		return v, false, err
	}
	notFound := errors.Is(t.err, errs.ErrNotFound)
	if t.err != nil && !notFound {
		v, err = c.failed(t.key, t.err)
		return v, false, err
	}
	// A flight may be too old for a caller although nothing has dropped it:
	//  1. It reads v1, and its reply is slow.
	//  2. Someone writes v2 or flushes, or v1 expires, and no notice names the key.
	//  3. MaxLag later, in a new epoch or after that expiry, the caller boards.
	expired := t.hit && !notFound && t.boarded > t.item.expires
	if t.retry || expired || t.boarded > later(t.began, c.cfg.MaxLag) || !t.local && t.boardedIn != t.epoch {
		return v, true, nil
	}
	if t.hit {
		c.count(&c.counts.l2, t.key)
	} else {
		c.count(&c.counts.misses, t.key)
	}
	if notFound {
		return v, false, t.err
	}
	v, err = c.handOut(&t.item)
	return v, false, err
}

func (c *Cache[K, V]) failed(k K, err error) (V, error) {
	c.count(&c.counts.misses, k)
	return c.staleOr(k, err)
}

func (c *Cache[K, V]) wait(ctx context.Context, f *flight[K, V]) error {
	if f.done == nil {
		return nil
	}
	select {
	case <-f.done: // first, so that a batch past its deadline still gets what has landed
		return nil
	default:
	}
	if err := c.lendSlot(ctx, f); err != nil {
		return err
	}
	select {
	case <-f.done:
		return nil
	case <-ctx.Done():
	}
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	f.leave()
	if !f.fetched {
		return fmt.Errorf("%w: %w", errs.ErrUnavailable, ctx.Err())
	}
	return ctx.Err()
}
