package engine

import "fmt"

// SpoilHash makes every integer key hash to zero. The cache must be empty.
func (c *Cache[K, V]) SpoilHash() { c.hasher.secrets[2] = 0 }

// Tables returns the number of tables, and the most entries in one.
func (c *Cache[K, V]) Tables() (n, largest int) {
	for from := uint64(0); n == 0 || from != 0; n++ {
		t := c.tables.lock(from)
		from, largest = t.end(), max(largest, t.count)
		t.mu.Unlock()
	}
	return n, largest
}

// CheckInvariants compares the bookkeeping of an idle cache with its entries.
func (c *Cache[K, V]) CheckInvariants() error {
	var held room
	for from := uint64(0); ; {
		t := c.tables.lock(from)
		err := c.checkTable(t, &held)
		t.mu.Unlock()
		if err != nil || t.start != from {
			return fmt.Errorf("table %x/%d at %x: %w", t.start, t.depth, from, err)
		}
		if from = t.end(); from == 0 {
			break
		}
	}
	if used := (room{int64(c.Len()), c.Cost()}); used != held {
		return fmt.Errorf("the budget has %v in use, the tables hold %v", used, held)
	}
	return nil
}

func (c *Cache[K, V]) checkTable(t *table[K, V], held *room) error {
	count, overflow := 0, make([]uint64, len(t.groups))
	for p, e := range t.all {
		k := c.hasher.probe(e.key())
		hash := k.hash
		if _, found := t.find(k, e.key()); found != p || c.tables.table(hash) != t {
			return fmt.Errorf("key %v is at %d but is found at %d", e.key(), p, found)
		}
		if e.timing() == timedMark && (e.deadline() < t.due || float64(e.deadline()) < float64(t.dues[p.group()])) {
			return fmt.Errorf("key %v expires before its table or group is due", e.key())
		}
		for g := t.home(hash); g != p.group(); g = t.next(g) {
			overflow[g] |= overflowBit(tagOf(hash)) >> overflowShift
		}
		count++
		held.entries++
		held.cost += t.cost(p)
	}
	for g, want := range overflow {
		if got := t.groups[g].control.Load() >> overflowShift; got != want {
			return fmt.Errorf("group %d has the overflow bits %b, not %b", g, got, want)
		}
	}
	if count != t.count {
		return fmt.Errorf("the count is %d, not %d", t.count, count)
	}
	return nil
}

// LockTableOf holds the lock that a write of key needs.
func (c *Cache[K, V]) LockTableOf(key K) (unlock func()) {
	return c.tables.lock(c.hasher.probe(key).hash).mu.Unlock
}
