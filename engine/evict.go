package engine

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hotset-cache/hotset/policy"
)

// poolSize is how many runners-up a table carries from one eviction to the next.
// They are scored anew each time.
const poolSize = 2

type fit uint8

const (
	loose      fit = iota
	wantsTight     // it has evicted, so the cache is full
	tight
)

// A ballot is the scratch space of one eviction.
type ballot struct {
	policy.Sample
	positions [ballotSize]int32
	words     [ballotSize]policy.Word
	scores    [ballotSize]float32
}

const ballotSize = maxSamples + groupSlots + poolSize + 1

var ballots = sync.Pool{New: func() any { return new(ballot) }}

func borrowBallot() *ballot {
	b, _ := ballots.Get().(*ballot)
	return b
}

// prefetch reads what an eviction near hash will need, so that the cache misses
// overlap. That saves a tenth of the time in a large cache. The result only keeps the
// compiler from dropping the reads.
//
//go:noinline
func (t *table[K, V]) prefetch(hash uint64) (sum uint32) {
	home := t.home(hash)
	if t.dues != nil {
		sum = uint32(t.dues[home])
	}
	next := t.next(home)
	for _, g := range [...]int{home, next, t.next(next), int(t.pool[0] >> 3), int(t.pool[1] >> 3), int(t.pool[2] >> 3)} {
		sum += uint32(t.groups[g].control.Load()) + t.ledgers[g].away
		if t.histories != nil {
			sum += uint32(t.histories[g][0])
		}
	}
	return sum
}

// evict removes the lowest-scoring entry of a sample and the pool, but not the one
// at spared. It reports false if the table has no other entry in scope.
func (c *Cache[K, V]) evict(t *table[K, V], hash uint64, spared position, j *job[K, V]) bool {
	if !c.mayEvictFrom(t) {
		return false
	}
	if t.depth >= earlyDepth {
		t.prefetch(hash)
	}
	b := borrowBallot()
	n := c.sample(b, t, hash, spared)
	if n == 0 {
		ballots.Put(b)
		return false
	}
	n = c.addCarried(b, n, t, spared)
	c.describe(b, n, t)
	c.evictor.Score(&b.Sample, j.now)
	victim := b.elect(n, &t.pool)
	ballots.Put(b)

	c.remove(t, victim, Evicted, j)
	if t.fit == loose {
		t.fit, t.low = wantsTight, math.MaxInt
	}
	return true
}

// mayEvictFrom saves searching a whole table that has nothing in scope.
func (c *Cache[K, V]) mayEvictFrom(t *table[K, V]) bool {
	return c.traits.Scope != policy.NoKeys && (c.traits.Scope != policy.VolatileKeys || t.timed > 0)
}

// sample fills the ballot with the entries from hash's home onwards, and returns
// their number. Hashes are random, so these are a fair sample, and a write has
// their memory at hand already.
func (c *Cache[K, V]) sample(b *ballot, t *table[K, V], hash uint64, spared position) (n int) {
	skipped := slotSet(1)<<(8*(hash>>16&0xff*groupSlots>>8)) - 1 // of the first group, until the last round
	allowed := ^skipped
	for g, left := t.home(hash), len(t.groups); left >= 0 && n < c.traits.Samples; g, left = t.next(g), left-1 {
		if left == 0 {
			allowed = skipped
		}
		slots := c.candidates(t, g, spared) & allowed >> 7
		words, p := &t.ledgers[g].words, int32(positionOf(g, 0))
		for slot := range words { // without branches, which could not be predicted
			b.positions[n], b.words[n] = p+int32(slot), policy.Word(atomic.LoadUint32(&words[slot]))
			n, slots = n+int(slots&1), slots>>8
		}
		allowed = tagTops
	}
	return min(n, c.traits.Samples)
}

// candidates returns the slots of a group that may be evicted.
func (c *Cache[K, V]) candidates(t *table[K, V], g int, spared position) slotSet {
	slots := occupied(t.groups[g].control.Load())
	if spared != nowhere || c.traits.Scope == policy.VolatileKeys {
		return c.inScope(t, g, slots, spared)
	}
	return slots
}

func (c *Cache[K, V]) inScope(t *table[K, V], g int, slots slotSet, spared position) slotSet {
	for s := slots; s != 0; s = s.rest() {
		if p := positionOf(g, s.first()); p == spared || c.traits.Scope == policy.VolatileKeys && t.entry(p).timing() == 0 {
			slots &^= setOf(p.slot())
		}
	}
	return slots
}

// addCarried adds the pool, and the newcomer if the policy wants it. They may be in
// the sample already, which at worst wastes a place in the next pool.
func (c *Cache[K, V]) addCarried(b *ballot, n int, t *table[K, V], spared position) int {
	carried := t.pool[:poolSize]
	if c.traits.Probation {
		carried = t.pool[:]
	}
	for _, at := range carried {
		p := position(at)
		b.positions[n], b.words[n] = at, t.word(p)
		n += int(c.candidates(t, p.group(), spared) >> (8*p.slot() + 7) & 1)
	}
	return n
}

func (c *Cache[K, V]) describe(b *ballot, n int, t *table[K, V]) {
	b.Costs, b.Deadlines = b.Costs[:0], b.Deadlines[:0]
	b.Words, b.Scores = b.words[:n], b.scores[:n]
	if t.costs != nil {
		for _, p := range b.positions[:n] {
			b.Costs = append(b.Costs, t.costs[p])
		}
	}
	if c.traits.Deadlines {
		for _, p := range b.positions[:n] {
			b.Deadlines = append(b.Deadlines, time.Duration(t.entry(position(p)).deadline()))
		}
	}
}

// elect returns the position with the lowest score, and puts the runners-up in the pool.
func (b *ballot) elect(n int, pool *[poolSize + 1]int32) position {
	first, second, third := lowest(b.scores[:n])
	last := uint32(n - 1) // stands in where there are fewer than three
	pool[0], pool[1] = b.positions[min(second, last)], b.positions[min(third, last)]
	return position(b.positions[first])
}

// lowest returns the indexes of the three lowest scores. Inlined, it is compiled
// with branches, and takes five times as long.
//
//go:noinline
func lowest(scores []float32) (first, second, third uint32) {
	a, b, c := int64(math.MaxInt64), int64(math.MaxInt64), int64(math.MaxInt64)
	for i, score := range scores {
		bits := int32(math.Float32bits(score))
		rank := int64(bits^bits>>31&math.MaxInt32)<<32 | int64(i) // ordered as the scores are
		a, b, c = min(a, rank), min(b, max(a, rank)), min(c, max(b, rank))
	}
	return uint32(a), uint32(b), uint32(c)
}
