package sketch

import (
	"iter"
	"math"
	"math/bits"
	"sync/atomic"
)

// A HyperLogLog is an array of registers. An item's hash picks one and gives a
// rank, and the register keeps the highest rank that it has met.
const (
	precision    = 14
	numRegisters = 1 << precision
	maxRank      = 64 - precision + 1

	// Past this many used registers, a sparse form saves too little to pay for
	// its slower updates.
	maxSparseRegisters = 1500
)

// registers holds one register in each byte, the first in the lowest, so that
// most loops handle eight at a time.
type registers [numRegisters / 8]uint64

const (
	eachByte = 0x0101010101010101
	topBits  = 0x80 * eachByte
)

// covers reports whether m would change nothing. It may run beside raise.
func (r *registers) covers(m mark) bool {
	return uint8(atomic.LoadUint64(&r[m.index()/8])>>(m.index()%8*8)) >= m.rank()
}

// raise applies m, and may run beside itself.
func (r *registers) raise(m mark) {
	word, rank := &r[m.index()/8], uint64(m.rank())<<(m.index()%8*8)
	for {
		old := atomic.LoadUint64(word)
		if raised := maxBytes(old, rank); raised == old || atomic.CompareAndSwapUint64(word, old, raised) {
			return
		}
	}
}

// put is raise for registers that no other goroutine sees.
func (r *registers) put(m mark) {
	word := &r[m.index()/8]
	*word = maxBytes(*word, uint64(m.rank())<<(m.index()%8*8))
}

func (r *registers) putAll(marks []mark) {
	for _, m := range marks {
		r.put(m)
	}
}

// merge applies all of other, which may be raised meanwhile. No other goroutine sees r.
func (r *registers) merge(other *registers) {
	for i := range r {
		r[i] = maxBytes(r[i], atomic.LoadUint64(&other[i]))
	}
}

// maxBytes takes the higher of each pair of bytes, all below 128.
func maxBytes(a, b uint64) uint64 {
	aWins := ((a | topBits) - b) & topBits >> 7 * 0xff
	return a&aWins | b&^aWins
}

// marks yields the used registers in order. It may run beside raise.
func (r *registers) marks() iter.Seq[mark] {
	return func(yield func(mark) bool) {
		for i := range r {
			for word := atomic.LoadUint64(&r[i]); word != 0; {
				shift := uint(bits.TrailingZeros64(word)) &^ 7
				if !yield(newMark(uint(i)*8+shift/8, uint8(word>>shift))) {
					return
				}
				word &^= 0xff << shift
			}
		}
	}
}

// sparse reports whether at most maxSparseRegisters are used.
func (r *registers) sparse() bool {
	used := 0
	for i := 0; i < len(r) && used <= maxSparseRegisters; i++ {
		used += bits.OnesCount64((r[i] + 0x7f*eachByte) & topBits)
	}
	return used <= maxSparseRegisters
}

// A histogram counts the registers of each rank.
type histogram [64]uint32

func (r *registers) count() uint64 {
	var counts histogram
	// Neighbours often have the same rank, and increments of one counter would
	// wait for each other.
	var lanes [4][64]uint32
	for i := range r {
		w := r[i]
		if w == 0 {
			counts[0] += 8
			continue
		}
		lanes[0][w&63]++
		lanes[1][w>>8&63]++
		lanes[2][w>>16&63]++
		lanes[3][w>>24&63]++
		lanes[0][w>>32&63]++
		lanes[1][w>>40&63]++
		lanes[2][w>>48&63]++
		lanes[3][w>>56&63]++
	}
	for rank := range counts {
		counts[rank] += lanes[0][rank] + lanes[1][rank] + lanes[2][rank] + lanes[3][rank]
	}
	return counts.estimate()
}

// estimate is the estimator of Ertl, "New cardinality estimation algorithms for
// HyperLogLog sketches" (2017), which PFCOUNT uses too. Here and below, a
// float64 conversion stops the compiler from fusing a product with a sum, which
// would round differently.
func (counts *histogram) estimate() uint64 {
	const m = float64(numRegisters)
	z := float64(m * tau(1-float64(counts[maxRank])/m))
	for rank := maxRank - 1; rank > 0; rank-- {
		if z != 0 || counts[rank] != 0 { // most ranks are above the highest in use
			z = (z + float64(counts[rank])) / 2
		}
	}
	z += float64(m * sigma(float64(counts[0])/m))
	estimate := math.Round(m * m / (2 * math.Ln2) / z)
	if estimate >= math.MaxUint64 {
		return math.MaxUint64
	}
	return uint64(estimate)
}

// sigma corrects for the share x of registers that are still zero.
func sigma(x float64) float64 {
	if x == 1 {
		return math.Inf(1)
	}
	for sum, weight := x, 1.0; ; weight *= 2 {
		x *= x
		next := sum + float64(x*weight)
		if next == sum {
			return sum
		}
		sum = next
	}
}

// tau corrects for the share 1-x of registers that can rise no further.
func tau(x float64) float64 {
	if x == 0 || x == 1 {
		return 0
	}
	for sum, weight := 1-x, 0.5; ; weight /= 2 {
		x = math.Sqrt(x)
		next := sum - float64((1-x)*(1-x)*weight)
		if next == sum {
			return sum / 3
		}
		sum = next
	}
}
