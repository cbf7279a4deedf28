package trace

import "math/rand/v2"

// numbering numbers keys from 0 in order of first appearance. It is an
// open-addressed table, because a map cannot be asked to fetch slots ahead, and
// waiting for memory is most of the time that a large trace takes to load.
type numbering struct {
	// slots are a power of two, and at most three quarters are used.
	slots []slot
	count uint32
	// salt keeps any file's keys from piling up in one place.
	salt uint64
	// fetched only keeps the compiler from dropping the reads ahead.
	fetched uint32
}

// slot splits its key so as to take 12 bytes instead of 16.
type slot struct {
	low, high uint32
	// number is the key's plus 1, or 0 in a free slot.
	number uint32
}

func newNumbering() numbering { return numbering{slots: make([]slot, 1<<10), salt: rand.Uint64()} }

// number puts each request's key's number in numbers.
func (n *numbering) number(batch []Request, numbers []uint32) {
	const ahead = 64
	for len(batch) > 0 {
		part := batch[:min(len(batch), ahead)]
		if int(n.count)+ahead > len(n.slots)/4*3 {
			n.grow()
		}
		// These reads do not depend on each other, so their cache misses overlap.
		var fetched uint32
		for i := range part {
			fetched |= n.slots[n.home(part[i].Key)].number
		}
		n.fetched = fetched
		for i := range part {
			key := part[i].Key
			s := n.find(key)
			if s.number == 0 {
				n.count++
				*s = slot{uint32(key), uint32(key >> 32), n.count}
			}
			numbers[i] = s.number - 1
		}
		batch, numbers = batch[len(part):], numbers[len(part):]
	}
}

func (n *numbering) home(key uint64) int { return int(mix(key^n.salt)) & (len(n.slots) - 1) }

// find returns key's slot, or the free one where it belongs.
func (n *numbering) find(key uint64) *slot {
	for i := n.home(key); ; i = (i + 1) & (len(n.slots) - 1) {
		if s := &n.slots[i]; s.key() == key || s.number == 0 {
			return s
		}
	}
}

func (s *slot) key() uint64 { return uint64(s.high)<<32 | uint64(s.low) }

func (n *numbering) grow() {
	old := n.slots
	n.slots = make([]slot, 2*len(old))
	for _, s := range old {
		if s.number > 0 {
			*n.find(s.key()) = s
		}
	}
}
