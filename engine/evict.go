package engine

import (
	"math"
	"time"

	"github.com/hotset-cache/hotset/policy"
)

// poolSize is how many runners-up a table carries from one eviction to the next.
// They are scored anew each time.
const poolSize = 2

// evictionState is what a table keeps for eviction, under its lock.
type evictionState struct {
	fit      fit
	pool     [poolSize]int32 // positions; whatever lies there by now is a fair candidate
	newcomer int32
	untold   int32 // insertions that the cache's stamp has not counted yet
	census
}

type fit uint8

const (
	loose      fit = iota
	wantsTight     // it has evicted, so the cache is full
	tight
)

// A rank is a score and a position in one word, so that keeping the lowest few
// takes no branches.
type rank uint64

const (
	positionBits = 24
	unranked     = rank(math.MaxUint64)
)

func rankOf(score float64, p position) rank {
	b := math.Float64bits(score)
	b ^= uint64(int64(b)>>63) | 1<<63 // now ordered as integers
	return rank(b>>positionBits<<positionBits | uint64(p))
}

func (r rank) position() position { return position(r & (1<<positionBits - 1)) }

// evict removes the lowest-scoring entry among the pool and a sample, but not the
// one at spared. Hashes are random, so the entries from hash's home onwards are a
// fair sample, and a write has their memory at hand already.
func (c *Cache[K, V]) evict(t *table[K, V], hash uint64, spared position, j *job[K, V]) bool {
	if c.traits.Scope == policy.NoKeys || c.traits.Scope == policy.VolatileKeys && t.dues == nil {
		return false
	}
	first, second, third := unranked, unranked, unranked
	plain := c.traits.Scope == policy.AllKeys && !c.traits.Deadlines
	consider := func(p position) bool {
		e := policy.Entry{Word: t.word(p), Cost: 1}
		if p == spared || !plain && !c.describe(t, p, &e) {
			return false
		}
		if t.costs != nil {
			e.Cost = t.costs[p]
		}
		r := rankOf(c.evictor.Score(e, j.now), p)
		third = min(third, max(second, r))
		second = min(second, max(first, r))
		first = min(first, r)
		return true
	}

	g, wanted := t.home(hash), c.traits.Samples
	skipped := slotSet(1)<<(8*(hash>>16&7%groupSlots)) - 1
	slots := occupied(t.groups[g].control.Load()) &^ skipped
	for left := len(t.groups); ; left-- {
		for ; slots != 0 && wanted > 0; slots = slots.rest() {
			if consider(positionOf(g, slots.first())) {
				wanted--
			}
		}
		if wanted == 0 || left == 0 {
			break
		}
		g = t.next(g)
		if slots = occupied(t.groups[g].control.Load()); left == 1 {
			slots &= skipped
		}
	}
	carried := [...]int32{t.pool[0], t.pool[1], t.newcomer}
	for i, at := range carried {
		p := position(at - 1)
		if p != nowhere && t.holds(p) && p != first.position() && p != second.position() && (i < poolSize || c.traits.Probation) {
			consider(p)
		}
	}
	if first == unranked {
		return false
	}
	for i, r := range [...]rank{second, third} {
		if t.pool[i] = 0; r != unranked {
			t.pool[i] = int32(r.position()) + 1
		}
	}
	c.remove(t, first.position(), Evicted, j)
	if t.fit == loose {
		t.fit, t.low = wantsTight, math.MaxInt
	}
	return true
}

// describe adds the deadline to e, and reports whether the entry is in scope.
func (c *Cache[K, V]) describe(t *table[K, V], p position, e *policy.Entry) bool {
	stored := t.entry(p)
	if c.traits.Scope == policy.VolatileKeys && stored.timing() == 0 {
		return false
	}
	if c.traits.Deadlines {
		e.Deadline = time.Duration(stored.deadline())
	}
	return true
}
