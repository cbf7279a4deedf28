package sketch

import "encoding/binary"

// Redis hashes the items of a HyperLogLog with MurmurHash64A and this seed.
const (
	murmurSeed    = 0xadc83b19
	murmurMul     = 0xc6a4a7935bd1e995
	murmurInverse = 0x5f7a0ea7e59b19bd // murmurMul * murmurInverse = 1 mod 2^64
	murmurShift   = 47
)

func murmur[T string | []byte](item T) uint64 {
	h := murmurSeed ^ uint64(len(item))*murmurMul
	for ; len(item) >= 8; item = item[8:] {
		k := binary.LittleEndian.Uint64([]byte(item[:8]))
		h = (h ^ xorShift(k*murmurMul)*murmurMul) * murmurMul
	}
	if len(item) > 0 {
		var tail uint64
		for i := len(item) - 1; i >= 0; i-- {
			tail = tail<<8 | uint64(item[i])
		}
		h = (h ^ tail) * murmurMul
	}
	return xorShift(xorShift(h) * murmurMul)
}

// unmurmur returns the 8-byte item, in little-endian order, whose hash is h.
func unmurmur(h uint64) uint64 {
	const start = murmurSeed ^ 8*murmurMul%(1<<64)
	k := xorShift(xorShift(h)*murmurInverse)*murmurInverse ^ start
	return xorShift(k*murmurInverse) * murmurInverse
}

// xorShift is its own inverse, since it shifts by more than half a word.
func xorShift(x uint64) uint64 { return x ^ x>>murmurShift }
