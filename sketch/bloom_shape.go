package sketch

import (
	"fmt"
	"math"
	"math/bits"
)

// A Bloom filter here is an array of blocks, each one cache line of eight
// words. In each round an item picks a block, one word from each of its four
// pairs, and two bits in each of those words. So a round costs one cache miss
// and four atomic writes. Only low error rates need a second round.
const (
	blockWords = 8
	blockSize  = blockWords * 8

	maxBlocks    = 1 << 30 / blockSize
	maxRounds    = 4
	minErrorRate = 1e-9

	defaultErrorRate = 0.01
)

// shape is all that decides which bits an item sets.
type shape struct {
	blocks uint32
	rounds uint8
}

func (s shape) valid() bool {
	return s.blocks >= 1 && s.blocks <= maxBlocks && s.rounds >= 1 && s.rounds <= maxRounds
}

// A probe is the bits of one round within its block, 13 for each pair of words.
type probe uint64

// locate returns the block and the bits for a round's hash. The next round's
// hash is the probe.
func (s shape) locate(hash uint64) (block uint64, p probe) {
	block, _ = bits.Mul64(hash, uint64(s.blocks))
	hi, lo := bits.Mul64(hash, 0x9e3779b97f4a7c15)
	hi, lo = bits.Mul64(hi^lo, 0xd6e8feb86659fd93)
	return block, probe(hi ^ lo)
}

// pair returns the word that p picks from pair i, and its bits there.
func (p probe) pair(i uint) (word uint, mask uint64) {
	p >>= 13 * i
	return 2*i + uint(p>>12&1), 1<<(p&63) | 1<<(p>>6&63)
}

// shapeFor returns the smallest shape that keeps errorRate at capacity items.
func shapeFor(capacity int, errorRate float64) (shape, error) {
	if errorRate == 0 {
		errorRate = defaultErrorRate
	}
	if capacity < 1 {
		return shape{}, fmt.Errorf("sketch: Capacity is %d, want at least 1", capacity)
	}
	if !(errorRate >= minErrorRate && errorRate < 1) {
		return shape{}, fmt.Errorf("sketch: ErrorRate is %g, want at least %g and below 1", errorRate, minErrorRate)
	}
	// A small filter's real rate strays far from the mean, so it gets more room.
	items := float64(capacity) + 5*math.Sqrt(float64(capacity))
	blocks, rounds := math.Inf(1), 0
	for rounds < maxRounds {
		r := float64(rounds + 1)
		n := math.Ceil(items * r / highestLoad(math.Pow(errorRate, 1/r)))
		if n > 0.9*blocks { // not worth one more cache miss
			break
		}
		blocks, rounds = n, rounds+1
	}
	if blocks > maxBlocks {
		return shape{}, fmt.Errorf("%w: Capacity %d at ErrorRate %g needs %.1f GiB, and a Bloom filter may take 1",
			ErrTooLarge, capacity, errorRate, blocks/maxBlocks)
	}
	return shape{blocks: uint32(blocks), rounds: uint8(rounds)}, nil
}

// highestLoad returns the mean number of probes per block at which a round
// passes the given share of absent items.
func highestLoad(rate float64) float64 {
	low, high := 0.0, 512.0
	for high-low > high/4096 {
		if mid := (low + high) / 2; passRate(mid) > rate {
			high = mid
		} else {
			low = mid
		}
	}
	return low
}

// passRate is the inverse of highestLoad: a sum over the Poisson distribution
// of the number of probes in a block.
func passRate(load float64) float64 {
	// The chances that a probe leaves one given bit, or two of one word, clear.
	const sparesOne, sparesTwo = (1 + 63.0/64*63/64) / 2, (1 + 62.0/64*62/64) / 2
	rate, chance := 0.0, math.Exp(-load)
	oneClear, twoClear := 1.0, 1.0
	for n := 1.0; n < 2*load+40; n++ {
		chance *= load / n
		oneClear *= sparesOne
		twoClear *= sparesTwo
		word := (1-oneClear)/64 + (1-2*oneClear+twoClear)*63/64 // 1 in 64 masks is a single bit
		rate += chance * word * word * word * word
	}
	return rate
}
