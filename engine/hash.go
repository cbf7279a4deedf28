package engine

import (
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
)

type keyKind uint8

const (
	otherKey keyKind = iota
	stringKey
	integerKey
)

func kindOf[K comparable]() keyKind {
	switch kind := reflect.TypeFor[K]().Kind(); {
	case kind == reflect.String:
		return stringKey
	case reflect.Int <= kind && kind <= reflect.Uintptr:
		return integerKey
	}
	return otherKey
}

// A hasher hashes keys with secrets of its own, so that nobody can choose keys
// that collide. Integers and short strings are mixed in place, because a call to
// maphash would be a third of a hit.
//
// From the top of a hash, 24 bits choose the table, 8 are the tag, 16 choose the
// group and a slot to sample from, and 16 are left to the policy.
type hasher[K comparable] struct {
	kind       keyKind
	repeatable bool
	seed       maphash.Seed
	secrets
}

func newHasher[K comparable](random func() uint64, repeatable bool) hasher[K] {
	return hasher[K]{
		kind:       kindOf[K](),
		repeatable: repeatable,
		secrets:    secrets{random(), random(), random() | 1},
		seed:       maphash.MakeSeed(),
	}
}

func (h *hasher[K]) probe(key K) probe {
	switch h.kind {
	case integerKey:
		return probe{h.mixInteger(asInteger(&key)), unpacked}
	case stringKey:
		s := *asString(&key)
		if p := pack(s); canPack(&key) && p != unpacked {
			return probe{h.mix(p), p}
		}
		if h.repeatable {
			return probe{h.mix(packed{low: xxhash.Sum64String(s)}), unpacked}
		}
		return probe{maphash.String(h.seed, s), unpacked}
	default:
		return probe{maphash.Comparable(h.seed, key), unpacked}
	}
}

type secrets [3]uint64

func (s *secrets) mix(p packed) uint64 { return fold(fold(p.low^s[0], p.high^s[1]), s[2]) }

func (s *secrets) mixInteger(n uint64) uint64 { return s.mix(packed{n, n}) }

// fold mixes two words by multiplying them and joining the product's halves.
func fold(a, b uint64) uint64 {
	hi, lo := bits.Mul64(a, b)
	return hi ^ lo
}

// golden is 2^64 divided by the golden ratio. Its multiples spread evenly.
const golden = 0x9e3779b97f4a7c15

// newRandom returns a source of random bits for concurrent use, which repeats
// itself if seed is not zero.
func newRandom(seed uint64) func() uint64 {
	if seed == 0 {
		return rand.Uint64
	}
	var state atomic.Uint64
	state.Store(seed)
	return func() uint64 {
		x := state.Add(golden)
		return fold(fold(x, x^golden), golden)
	}
}
