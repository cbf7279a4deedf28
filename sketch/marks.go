package sketch

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// A mark is a register's index and a rank, which is all that a HyperLogLog
// learns from an item. No mark is zero.
type mark uint32

func newMark(index uint, rank uint8) mark { return mark(index<<8 | uint(rank)) }

func markOf[T string | []byte](item T) mark {
	h := murmur(item)
	return newMark(uint(h%numRegisters), uint8(bits.TrailingZeros64(h>>precision|1<<(maxRank-1))+1))
}

func (m mark) index() uint { return uint(m>>8) % numRegisters }
func (m mark) rank() uint8 { return uint8(m) }

// A standIn is an item made to leave a given mark.
type standIn [8]byte

func (m mark) standIn() (item standIn) {
	binary.LittleEndian.PutUint64(item[:], unmurmur(uint64(m.index())|1<<(precision-1+m.rank())))
	return item
}

// MarshalBinary lets go-redis send it.
func (s *standIn) MarshalBinary() ([]byte, error) { return s[:], nil }

// A markList is the used registers in order, each once. While they are few, it
// saves passes over all registers.
type markList []mark

// with applies m. It is quick if m belongs at the end.
func (l markList) with(m mark) markList {
	if len(l) == 0 || l[len(l)-1] < m&^0xff {
		return append(l, m)
	}
	return l.insert(m)
}

func (l markList) insert(m mark) markList {
	i := len(l) - 1
	if l[i].index() != m.index() {
		i, _ = slices.BinarySearch(l, newMark(m.index(), 0))
	}
	if l[i].index() != m.index() {
		return slices.Insert(l, i, m)
	}
	l[i] = max(l[i], m)
	return l
}

func (l markList) union(other markList) markList {
	all := make(markList, len(l)+len(other))
	i, j, n := 0, 0, 0
	for ; i < len(l) && j < len(other); n++ {
		// Written so as to compile without branches, which would be guessed wrong.
		a, b := l[i], other[j]
		var takeA, takeB int
		if a>>8 <= b>>8 {
			takeA = 1
		}
		if b>>8 <= a>>8 {
			takeB = 1
		}
		all[n] = max(a*mark(takeA), b*mark(takeB))
		i, j = i+takeA, j+takeB
	}
	return append(append(all[:n], l[i:]...), other[j:]...)
}

func (l markList) registers() *registers {
	r := new(registers)
	r.putAll(l)
	return r
}

func (l markList) count() uint64 {
	h := histogram{0: uint32(numRegisters - len(l))}
	for _, m := range l {
		h[m.rank()%64]++
	}
	return h.estimate()
}
