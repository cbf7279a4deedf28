package sketch

import (
	"encoding/binary"
	"math/bits"

	"github.com/axiomhq/hyperloglog"
)

// A sparse axiomhq sketch shows its registers only in its encoding, version 2: a
// header, and then sorted keys as varint differences. A key is the top 25 bits of
// a hash and a 0, or, if the rank needs more bits than those, the 25 bits, the
// rest of the rank in 6 bits, and a 1.
const (
	sparseHeader     = "\x02\x0e\x00\x01" + "\x00\x00\x00\x00" // precision 14, sparse, no unsorted keys
	sparseHeaderSize = len(sparseHeader) + 3*4                 // the keys' number, the last one, their bytes
	rankBits         = 25 - precision
)

// hash returns what leaves m in the library, which takes the index from the top
// and the rank from the leading zeros of the rest.
func (m mark) hash() uint64 {
	return uint64(m.index())<<(64-precision) | 1<<(64-precision)>>m.rank()
}

// marksOf returns the registers of a sparse sketch, or of nil.
func marksOf(sparse *hyperloglog.Sketch) markList {
	if sparse == nil {
		return nil
	}
	n := sparse.Estimate() // sorts all keys in
	// It cannot fail at a valid precision.
	data, _ := sparse.AppendBinary(make([]byte, 0, uint64(sparseHeaderSize)+4*n))
	marks := make(markList, 0, n)
	var key, step uint32
	var shift uint
	for _, b := range data[sparseHeaderSize:] {
		step |= uint32(b&0x7f) << (shift % 32)
		if shift += 7; b >= 0x80 {
			continue
		}
		key, step, shift = key+step, 0, 0
		m := newMark(uint(key>>(rankBits+1)), uint8(bits.LeadingZeros32(key<<(31-rankBits))+1))
		if key&1 != 0 {
			m = newMark(uint(key>>(rankBits+7)), uint8(key>>1%64+rankBits))
		}
		marks = marks.with(m)
	}
	return marks
}

// sparseOf is the inverse of marksOf, and several times as fast as inserting.
func sparseOf(marks markList) *hyperloglog.Sketch {
	if len(marks) == 0 {
		return nil
	}
	data := make([]byte, sparseHeaderSize, sparseHeaderSize+4*len(marks))
	var high markList
	var last uint32
	for _, m := range marks {
		if m.rank() > rankBits {
			high = append(high, m)
			continue
		}
		key := uint32(m.hash()>>(64-precision-rankBits)) << 1
		data, last = binary.AppendUvarint(data, uint64(key-last)), key
	}
	header := append(data[:0], sparseHeader...)
	header = binary.BigEndian.AppendUint32(header, uint32(len(marks)-len(high)))
	header = binary.BigEndian.AppendUint32(header, last)
	binary.BigEndian.AppendUint32(header, uint32(len(data)-sparseHeaderSize))

	sparse := new(hyperloglog.Sketch)
	if err := sparse.UnmarshalBinary(data); err != nil {
		panic(err) // the library keeps reading version 2
	}
	for _, m := range high {
		sparse.InsertHash(m.hash())
	}
	return sparse
}
