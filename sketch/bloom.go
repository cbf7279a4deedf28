package sketch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
)

// BloomOptions size a [Bloom].
type BloomOptions struct {
	// Capacity is the number of distinct items expected. It is required. More
	// can be added, at a rising error rate.
	Capacity int
	// ErrorRate is the share of absent items that pass a filter at Capacity,
	// down to 1e-9. The default is 0.01, which takes 1.3 bytes an item.
	ErrorRate float64
}

// Bloom is a Bloom filter in process. It never denies an item that was added,
// and takes no lock.
//
// The zero value is for UnmarshalBinary to fill. Until then it has no bits to
// rule anything out with, so every item may exist.
type Bloom struct {
	table atomic.Pointer[table]
}

type table struct {
	shape
	bits []block
}

type block [blockWords]uint64

// NewBloom returns an empty filter, or [ErrTooLarge] if it would exceed 1 GiB.
func NewBloom(opts BloomOptions) (*Bloom, error) {
	s, err := shapeFor(opts.Capacity, opts.ErrorRate)
	if err != nil {
		return nil, err
	}
	b := new(Bloom)
	b.table.Store(newTable(s))
	return b, nil
}

func newTable(s shape) *table { return &table{shape: s, bits: make([]block, s.blocks)} }

// Add records item.
func (b *Bloom) Add(item []byte) { b.table.Load().add(xxhash.Sum64(item)) }

// AddString records item, as Add does the same bytes.
func (b *Bloom) AddString(item string) { b.table.Load().add(xxhash.Sum64String(item)) }

// MayExist returns false only if item was never added.
func (b *Bloom) MayExist(item []byte) bool { return b.table.Load().has(xxhash.Sum64(item)) }

// MayExistString is MayExist for a string.
func (b *Bloom) MayExistString(item string) bool {
	return b.table.Load().has(xxhash.Sum64String(item))
}

// Merge adds all of other's items to b. Both must come from equal options.
func (b *Bloom) Merge(other *Bloom) error {
	to, from := b.table.Load(), other.table.Load()
	if to == nil || from == nil || to.shape != from.shape {
		return errors.New("sketch: Bloom filters differ in Capacity or ErrorRate, and cannot merge")
	}
	for i := range to.bits {
		to.bits[i].merge(&from.bits[i])
	}
	return nil
}

// Clear forgets all items.
func (b *Bloom) Clear() {
	if t := b.table.Load(); t != nil {
		b.table.CompareAndSwap(t, newTable(t.shape))
	}
}

func (t *table) add(hash uint64) {
	if t == nil {
		return
	}
	for range t.rounds {
		i, p := t.locate(hash)
		t.bits[i].add(p)
		hash = uint64(p)
	}
}

func (t *table) has(hash uint64) bool {
	if t == nil {
		return true
	}
	for range t.rounds {
		i, p := t.locate(hash)
		if !t.bits[i].has(p) {
			return false
		}
		hash = uint64(p)
	}
	return true
}

func (b *block) add(p probe) {
	w0, m0 := p.pair(0)
	w1, m1 := p.pair(1)
	w2, m2 := p.pair(2)
	w3, m3 := p.pair(3)
	// A needless write would take the cache line from other cores.
	if b.lacks(w0, m0)|b.lacks(w1, m1)|b.lacks(w2, m2)|b.lacks(w3, m3) != 0 {
		atomic.OrUint64(&b[w0], m0)
		atomic.OrUint64(&b[w1], m1)
		atomic.OrUint64(&b[w2], m2)
		atomic.OrUint64(&b[w3], m3)
	}
}

func (b *block) has(p probe) bool {
	return b.lacks(p.pair(0))|b.lacks(p.pair(1))|b.lacks(p.pair(2))|b.lacks(p.pair(3)) == 0
}

func (b *block) merge(other *block) {
	for i := range uint(blockWords) {
		if lacking := b.lacks(i, atomic.LoadUint64(&other[i])); lacking != 0 {
			atomic.OrUint64(&b[i], lacking)
		}
	}
}

func (b *block) lacks(word uint, mask uint64) uint64 { return mask &^ atomic.LoadUint64(&b[word]) }

func (b *block) appendTo(data []byte) []byte {
	for i := range b {
		data = binary.LittleEndian.AppendUint64(data, atomic.LoadUint64(&b[i]))
	}
	return data
}

func decodeBlock(data []byte) (b block) {
	for i := range b {
		b[i] = binary.LittleEndian.Uint64(data[i*8:])
	}
	return b
}

const (
	bloomMagic      = "HSBF"
	bloomVersion    = 1
	bloomHeaderSize = len(bloomMagic) + 1 + 1 + 4
	checksumSize    = 8
)

func (s shape) appendHeader(data []byte) []byte {
	data = append(append(data, bloomMagic...), bloomVersion, s.rounds)
	return binary.LittleEndian.AppendUint32(data, s.blocks)
}

func decodeBloomHeader(data []byte) (shape, error) {
	if len(data) < bloomHeaderSize || string(data[:4]) != bloomMagic {
		return shape{}, fmt.Errorf("%w: no Bloom filter header", ErrDamaged)
	}
	if data[4] != bloomVersion {
		return shape{}, fmt.Errorf("%w: Bloom filter has version %d, and this release reads %d", ErrDamaged, data[4], bloomVersion)
	}
	s := shape{rounds: data[5], blocks: binary.LittleEndian.Uint32(data[6:])}
	if !s.valid() {
		return shape{}, fmt.Errorf("%w: Bloom filter claims %d blocks and %d rounds", ErrDamaged, s.blocks, s.rounds)
	}
	return s, nil
}

func (s shape) encodedSize() int { return bloomHeaderSize + int(s.blocks)*blockSize + checksumSize }

// MarshalBinary returns the filter with every item whose Add has returned.
func (b *Bloom) MarshalBinary() ([]byte, error) {
	t := b.table.Load()
	if t == nil {
		return nil, errors.New("sketch: a zero Bloom has no encoding; use NewBloom")
	}
	data := t.appendHeader(make([]byte, 0, t.encodedSize()))
	for i := range t.bits {
		data = t.bits[i].appendTo(data)
	}
	return binary.LittleEndian.AppendUint64(data, xxhash.Sum64(data)), nil
}

// UnmarshalBinary replaces b, and its size, with the filter in data. On
// [ErrDamaged] b is unchanged.
func (b *Bloom) UnmarshalBinary(data []byte) error {
	s, err := decodeBloomHeader(data)
	if err != nil {
		return err
	}
	if len(data) != s.encodedSize() {
		return fmt.Errorf("%w: Bloom filter has %d bytes, want %d", ErrDamaged, len(data), s.encodedSize())
	}
	end := len(data) - checksumSize
	if xxhash.Sum64(data[:end]) != binary.LittleEndian.Uint64(data[end:]) {
		return fmt.Errorf("%w: Bloom filter fails its checksum", ErrDamaged)
	}
	t := newTable(s)
	for i := range t.bits {
		t.bits[i] = decodeBlock(data[bloomHeaderSize+i*blockSize:])
	}
	b.table.Store(t)
	return nil
}
