package engine

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/hotset-cache/hotset/policy"
)

const (
	unlimited = math.MaxInt64
	// localVictims is the most that one write evicts from its own table. A larger
	// entry takes its room from all tables, so that none loses its best entries.
	localVictims = 8
)

// room is an amount of both things that a cache bounds.
type room struct{ entries, cost int64 }

// A budget accounts for the whole cache's room. Room is taken before an entry goes
// in, so the bounds are never passed. A write that evicts keeps the victim's room
// for itself, and in a full cache does not write to the budget at all.
type budget struct{ entries, cost account }

type account struct{ used, limit atomic.Int64 }

func (a *account) take(n int64) bool {
	for n > 0 {
		used := a.used.Load()
		if n > a.limit.Load()-used {
			return false
		}
		if !a.used.CompareAndSwap(used, used+n) {
			continue
		}
		if used+n > a.limit.Load() { // Resize came in between
			a.give(n)
			return false
		}
		break
	}
	return true
}

func (a *account) give(n int64) {
	if n > 0 {
		a.used.Add(-n)
	}
}

// exchange turns the room that a caller holds into the room it needs, if it can.
func (b *budget) exchange(held *room, need room) bool {
	entries, cost := need.entries-held.entries, need.cost-held.cost
	if !b.entries.take(entries) {
		return false
	}
	if !b.cost.take(cost) {
		b.entries.give(entries)
		return false
	}
	b.entries.give(-entries)
	b.cost.give(-cost)
	*held = room{}
	return true
}

func (b *budget) release(held *room) { b.exchange(held, room{}) }

func (b *budget) setLimit(limit room) (old room) {
	return room{b.entries.limit.Swap(limit.entries), b.cost.limit.Swap(limit.cost)}
}

func (b *budget) limit() room { return room{b.entries.limit.Load(), b.cost.limit.Load()} }

func (b *budget) exceeded() bool { return b.exceeds(b.limit()) }

func (b *budget) exceeds(limit room) bool {
	return b.entries.used.Load() > limit.entries || b.cost.used.Load() > limit.cost
}

// capacity estimates how many entries the cache holds when it is full, though no
// more than it could hold soon.
func (b *budget) capacity() float64 {
	entries := float64(b.entries.used.Load())
	capacity := min(float64(b.entries.limit.Load()), 16*max(entries, 1024))
	if cost := b.cost.used.Load(); cost > 0 {
		capacity = min(capacity, entries*float64(b.cost.limit.Load())/float64(cost))
	}
	return max(capacity, 1)
}

// holdsShare reports whether t has nearly as many entries as its part of the hashes
// would lead one to expect. If not, it grows at the expense of other tables.
func (c *Cache[K, V]) holdsShare(t *table[K, V]) bool {
	share := c.budget.entries.used.Load() >> t.depth
	return int64(t.count) >= share-share/8
}

// putMakingRoom applies w after freeing room anywhere in the cache, expired entries
// first. Only one goroutine at a time holds room without a table's lock: two large
// writes could otherwise each hold half the cache and wait for the rest.
func (c *Cache[K, V]) putMakingRoom(w *write[K, V]) error {
	now := c.clock.Recent()
	c.roomMu.Lock()
	defer c.roomMu.Unlock()
	defer c.budget.release(&w.freed)
	c.sweep(now, writerSweep, &w.job)
	for found := true; ; {
		err := c.put(w, true)
		// With any entry in scope, finding none only means that others are mid-write.
		if !errors.Is(err, ErrNoRoom) || !found && c.traits.Scope != policy.AllKeys {
			return err
		}
		found = c.evictAnywhere(w, &w.job)
	}
}

// evictAnywhere evicts one entry other than that of w, which may be nil. It reports
// false if no table has one in scope.
func (c *Cache[K, V]) evictAnywhere(w *write[K, V], j *job[K, V]) bool {
	if c.traits.Scope == policy.NoKeys {
		return false
	}
	c.nextVictim += golden
	for hash, seen := c.nextVictim, uint64(0); ; {
		evicted, end := c.evictNear(hash, w, j)
		if evicted {
			return true
		}
		if seen+(end-hash) <= seen { // wrapped: every table has been tried
			return false
		}
		seen, hash = seen+(end-hash), end
	}
}

func (c *Cache[K, V]) evictNear(hash uint64, w *write[K, V], j *job[K, V]) (evicted bool, end uint64) {
	t := c.tables.lock(hash)
	defer c.unlock(t)
	spared := nowhere
	if w != nil {
		_, spared = t.find(w.probe, w.key)
	}
	return c.evict(t, hash, spared, j), t.end()
}

// Resize sets new bounds, of which one may be 0 for none, and evicts until they
// hold. Other calls go on meanwhile. If the policy may not evict enough, Resize
// evicts what it may, restores the old bounds and returns ErrNoRoom.
func (c *Cache[K, V]) Resize(maxEntries int, maxCost int64) error {
	limit, err := bounds(maxEntries, maxCost, c.costOf != nil)
	if err != nil {
		return err
	}
	c.roomMu.Lock()
	old := c.budget.setLimit(limit)
	c.roomMu.Unlock()
	stuck := false
	for !stuck && c.budget.exceeded() {
		j := job[K, V]{now: c.now()}
		stuck = c.shrink(c.clock.Now(), old, &j)
		c.notify(&j)
	}
	// An overlapping Resize may have been the one to get stuck, and restored its old bounds.
	if stuck || c.traits.Scope != policy.AllKeys && c.budget.limit() != limit && c.budget.exceeds(limit) {
		return fmt.Errorf("cannot resize: %w", ErrNoRoom)
	}
	return nil
}

// shrink takes one step towards the bounds. If it cannot, it restores the old ones.
func (c *Cache[K, V]) shrink(now int64, old room, j *job[K, V]) (stuck bool) {
	c.roomMu.Lock()
	defer c.roomMu.Unlock()
	defer c.budget.release(&j.freed)
	if c.sweep(now, writerSweep, j) || !c.budget.exceeded() || c.evictAnywhere(nil, j) {
		return false
	}
	if stuck = c.traits.Scope != policy.AllKeys && c.budget.exceeded(); stuck {
		c.budget.setLimit(old)
	}
	return stuck
}
