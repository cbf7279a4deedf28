package sketch

import (
	"iter"
	"strings"
)

// What a delta and an item cost beyond their text, with their share of a map.
const (
	deltaOverhead = 160
	itemOverhead  = 48
	itemMapSize   = 256
)

const (
	markSize = 4
	minMarks = 4
	maxMarks = 2048 // twice as many take as much room as all registers
)

// A delta is what one key has gained since a flush. Unlike an HLL it knows its
// exact size and asks before it grows, which the backlog's bound rests on.
type delta struct {
	key   string
	place int // in a flush, lowest first; only the flusher uses it

	// The marks are in one of these two.
	table []mark // a hash table by register index; 0 is a free slot
	dense *registers
	used  int // registers, as far as the table counted them

	items     map[string]struct{} // see backlog.keepsItems
	itemBytes int
}

func (d *delta) size() int {
	n := deltaOverhead + len(d.key) + len(d.table)*markSize + d.itemBytes
	if d.dense != nil {
		n += numRegisters
	}
	return n
}

// stepBack puts d behind new deltas and, if it is being tried, behind those that
// were skipped.
func (d *delta) stepBack(skipped bool) {
	if d.place = max(d.place, 1); !skipped {
		d.place++
	}
}

// addMark fails if it needs more bytes than reserve grants.
func (d *delta) addMark(m mark, reserve func(bytes int) bool) bool {
	if d.dense != nil {
		d.dense.raise(m)
		return true
	}
	if d.table != nil {
		slot := d.slot(m)
		if *slot != 0 {
			*slot = max(*slot, m)
			return true
		}
		if d.used < len(d.table)*7/8 {
			*slot = m
			d.used++
			return true
		}
	}
	return d.grow(reserve) && d.addMark(m, reserve)
}

// slot returns where m's register is in the table, or belongs.
func (d *delta) slot(m mark) *mark {
	for i, step := m.index(), uint(1); ; i, step = i+step, step+1 {
		if slot := &d.table[i&uint(len(d.table)-1)]; *slot == 0 || slot.index() == m.index() {
			return slot
		}
	}
}

func (d *delta) grow(reserve func(bytes int) bool) bool {
	old, n := d.table, max(2*len(d.table), minMarks)
	if !reserve((n - len(old)) * markSize) {
		return false
	}
	if n > maxMarks {
		d.table, d.dense = nil, new(registers)
		d.dense.putAll(old)
		return true
	}
	d.table = make([]mark, n)
	for _, m := range old {
		if m != 0 {
			*d.slot(m) = m
		}
	}
	return true
}

func (d *delta) addItem(item string, reserve func(bytes int) bool) bool {
	if _, ok := d.items[item]; ok {
		return true
	}
	size := itemOverhead + len(item)
	if d.items == nil {
		size += itemMapSize
	}
	if !reserve(size) {
		return false
	}
	if d.items == nil {
		d.items = make(map[string]struct{})
	}
	d.items[strings.Clone(item)] = struct{}{}
	d.itemBytes += size
	return true
}

// merge returns how many of other's marks and items found no room.
func (d *delta) merge(other *delta, reserve func(bytes int) bool) (dropped uint64) {
	for m := range other.marks() {
		if !d.addMark(m, reserve) {
			dropped++
		}
	}
	for item := range other.items {
		if !d.addItem(item, reserve) {
			dropped++
		}
	}
	return dropped
}

// len is a lower bound for the distinct items in d.
func (d *delta) len() int { return d.used + len(d.items) }

// marks leaves out the items.
func (d *delta) marks() iter.Seq[mark] {
	if d.dense != nil {
		return d.dense.marks()
	}
	return func(yield func(mark) bool) {
		for _, m := range d.table {
			if m != 0 && !yield(m) {
				return
			}
		}
	}
}

func (d *delta) mergeInto(r *registers) {
	if d.dense != nil {
		r.merge(d.dense)
	}
	r.putAll(d.table)
	for item := range d.items {
		r.put(markOf(item))
	}
}
