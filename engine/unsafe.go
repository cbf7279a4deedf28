package engine

import (
	"sync/atomic"
	"unsafe"

	"github.com/hotset-cache/hotset/internal/clock"
)

// An entry is an immutable key and value, with or without a deadline.
//
// It points to a pair, a timedPair or a slidingPair, and its two low bits say
// which. Entries without a TTL are a quarter smaller for it. The marked pointer
// still points into its object, so the collector follows it.
type entry[K comparable, V any] struct{ marked unsafe.Pointer }

const (
	timedMark   = 1
	slidingMark = 2
	marks       = timedMark | slidingMark
)

type pair[K comparable, V any] struct {
	_     [0]uint32 // keeps the marks' bits free
	value V
	key   K
}

type timedPair[K comparable, V any] struct {
	pair[K, V]
	deadline int64
}

type slidingPair[K comparable, V any] struct {
	pair[K, V]
	slide
}

func newEntry[K comparable, V any](key K, value V, life lifetime) entry[K, V] {
	p := pair[K, V]{key: key, value: value}
	switch {
	case life.deadline == clock.Never:
		plain := p
		return entry[K, V]{unsafe.Pointer(&plain)}
	case life.slide == 0:
		return entry[K, V]{unsafe.Add(unsafe.Pointer(&timedPair[K, V]{p, life.deadline}), timedMark)}
	}
	s := &slidingPair[K, V]{pair: p, slide: slide{ttl: life.slide}}
	s.deadline.Store(life.deadline)
	return entry[K, V]{unsafe.Add(unsafe.Pointer(s), slidingMark)}
}

func (e entry[K, V]) exists() bool  { return e.marked != nil }
func (e entry[K, V]) mark() uintptr { return uintptr(e.marked) & marks }

func (e entry[K, V]) pair() *pair[K, V] {
	return (*pair[K, V])(unsafe.Pointer(uintptr(e.marked) &^ marks))
}

// timed and sliding are valid only for an entry with their mark.
func (e entry[K, V]) timed() *timedPair[K, V] {
	return (*timedPair[K, V])(unsafe.Add(e.marked, -timedMark))
}

func (e entry[K, V]) sliding() *slide {
	return &(*slidingPair[K, V])(unsafe.Add(e.marked, -slidingMark)).slide
}

// load and store are for entries in a table, which readers see without a lock.
func (e *entry[K, V]) load() entry[K, V]    { return entry[K, V]{atomic.LoadPointer(&e.marked)} }
func (e *entry[K, V]) store(to entry[K, V]) { atomic.StorePointer(&e.marked, to.marked) }

// asString returns a key of a string type as a string.
func asString[K comparable](key *K) string { return *(*string)(unsafe.Pointer(key)) }

// asInteger returns the bits of a key of an integer type.
func asInteger[K comparable](key *K) uint64 {
	switch p := unsafe.Pointer(key); unsafe.Sizeof(*key) {
	case 8:
		return *(*uint64)(p)
	case 4:
		return uint64(*(*uint32)(p))
	case 2:
		return uint64(*(*uint16)(p))
	default:
		return uint64(*(*uint8)(p))
	}
}

// asBytes returns the bytes of s, for reading only.
func asBytes(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
