package engine

import "encoding/binary"

// A packed string stands in an entry in place of the string's pointer and length. A
// hit then waits for one cache miss less, the string's own memory is not kept, and
// unless the value has pointers the collector has nothing to scan.
//
// The two words hold the bytes in little-endian order, padded with zeros. The last
// byte is the length, or if it is 16 or more, the last of 16 bytes.
type packed struct{ low, high uint64 }

// unpacked is the form of no string, and stands for every key that has none.
var unpacked = packed{low: 1}

const maxPacked = 16

func pack(s string) packed {
	n := uint64(len(s))
	switch {
	case isUsual(s):
		return packUsual(s)
	case n-4 < 4:
		return packed{fourBytes(s) | fourBytes(s[n-4:])<<((8*n-32)&63), n << 56}
	case n-1 < 3:
		return packed{uint64(s[0]) | uint64(s[n/2])<<(n/2*8&63) | uint64(s[n-1])<<((8*n-8)&63), n << 56}
	case n == 0:
		return packed{}
	case n == maxPacked && s[maxPacked-1] >= maxPacked:
		return packed{eightBytes(s), eightBytes(s[8:])}
	}
	return packed{low: 1}
}

// isUsual reports whether s has 8 to 15 bytes, for which Get packs in line.
func isUsual(s string) bool { return len(s) >= 8 && len(s) < 16 }

func packUsual(s string) packed {
	n := uint64(len(s))
	return packed{eightBytes(s), eightBytes(s[n-8:])>>8>>((120-8*n)&63) | n<<56}
}

func eightBytes(s string) uint64 { return binary.LittleEndian.Uint64([]byte(s[:8])) }
func fourBytes(s string) uint64  { return uint64(binary.LittleEndian.Uint32([]byte(s[:4]))) }

func (p packed) unpack() string {
	var b [maxPacked]byte
	binary.LittleEndian.PutUint64(b[:], p.low)
	binary.LittleEndian.PutUint64(b[8:], p.high)
	return string(b[:min(p.high>>56, maxPacked)])
}

// A probe is what a search needs besides the key itself.
type probe struct {
	hash   uint64
	packed packed
}

// key returns e's key, which for a packed one takes an allocation.
func (e entry[K, V]) key() (key K) {
	if !e.isPacked() {
		return *e.plainKey()
	}
	*asString(&key) = e.packedKey().unpack()
	return key
}

// hash returns the hash of e's key.
func (e entry[K, V]) hash(h *hasher[K]) uint64 {
	if e.isPacked() {
		return h.mix(e.packedKey())
	}
	return h.probe(*e.plainKey()).hash
}
