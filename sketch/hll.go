package sketch

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/axiomhq/hyperloglog"
)

// HLL estimates the number of distinct items added to it, with a standard
// error of 0.81%. It takes a few hundred bytes at first and 16 KB at most.
//
// It is Redis's HyperLogLog, in process: the same items give the same registers
// as PFADD and the same count as PFCOUNT. The zero value is empty and ready.
type HLL struct {
	// dense is nil while few registers are used. It changes only under mu, but
	// Add reads it without: most items of a large set change nothing.
	dense atomic.Pointer[registers]

	mu      sync.Mutex
	sparse  *hyperloglog.Sketch // nil when empty or dense
	inserts uint                // into sparse
	count   uint64              // 0 when not known
}

// Asking the sparse sketch for its size compacts it, which is too slow to do
// at each insert.
const insertsPerSizeCheck = 256

// NewHLL returns an empty HLL.
func NewHLL() *HLL { return new(HLL) }

// Add counts item.
func (h *HLL) Add(item []byte) { h.add(markOf(item)) }

// AddString counts item, as Add does the same bytes.
func (h *HLL) AddString(item string) { h.add(markOf(item)) }

func (h *HLL) add(m mark) {
	if dense := h.dense.Load(); dense != nil && dense.covers(m) {
		return
	}
	h.mu.Lock()
	h.raise(m)
	h.mu.Unlock()
}

// Count returns the estimated number of distinct items.
func (h *HLL) Count() uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.count == 0 {
		var r registers
		h.copyTo(&r)
		h.count = r.count()
	}
	return h.count
}

// Merge adds all of other's items to h.
func (h *HLL) Merge(other *HLL) {
	// Holding both locks would deadlock with a merge the other way.
	other.mu.Lock()
	var dense *registers
	var sparse *hyperloglog.Sketch
	if other.sparse != nil {
		sparse = other.sparse.Clone()
	} else if r := other.dense.Load(); r != nil {
		dense = new(*r)
	}
	other.mu.Unlock()

	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case dense != nil:
		h.becomeDense(dense)
	case sparse == nil:
	case h.dense.Load() != nil:
		var r registers
		expand(sparse, &r)
		for m := range r.marks() {
			h.raise(m)
		}
	default:
		_ = sparse.Merge(h.sparse) // fails only on unequal precisions
		h.sparse, h.count = sparse, 0
		h.checkSize()
	}
}

// Clear forgets all items.
func (h *HLL) Clear() { h.replace(new(registers)) }

// MarshalBinary returns the string that Redis keeps for a HyperLogLog. After a
// SET, it works with PFADD, PFCOUNT and PFMERGE.
func (h *HLL) MarshalBinary() ([]byte, error) {
	var r registers
	h.mu.Lock()
	h.copyTo(&r)
	h.mu.Unlock()
	return r.appendTo(nil), nil
}

// UnmarshalBinary replaces h with the HyperLogLog in data, which comes from
// MarshalBinary or a GET. On [ErrDamaged] h is unchanged.
func (h *HLL) UnmarshalBinary(data []byte) error {
	const longest = hllHeaderSize + 2*numRegisters // sparse, with the longer code for each register
	if len(data) > longest {
		return fmt.Errorf("%w: %d bytes are too many for a HyperLogLog", ErrDamaged, len(data))
	}
	var r registers
	if err := r.mergeString(string(data)); err != nil {
		return err
	}
	h.replace(&r)
	return nil
}

func (h *HLL) replace(r *registers) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sparse, h.inserts, h.count = nil, 0, 0
	if !r.sparse() {
		h.dense.Store(new(*r))
		return
	}
	h.dense.Store(nil)
	for m := range r.marks() {
		h.raise(m)
	}
}

// The methods below need mu.

func (h *HLL) raise(m mark) {
	h.count = 0
	if dense := h.dense.Load(); dense != nil {
		dense.raise(m)
		return
	}
	if h.sparse == nil {
		h.sparse = hyperloglog.New14()
	}
	// The library takes the index from the top of a hash, and the rank from the
	// leading zeros of the rest.
	h.sparse.InsertHash(uint64(m.index())<<(64-precision) | 1<<(64-precision)>>m.rank())
	if h.inserts++; h.inserts%insertsPerSizeCheck == 0 {
		h.checkSize()
	}
}

func (h *HLL) checkSize() {
	if h.sparse.Estimate() > maxSparseRegisters {
		h.becomeDense(new(registers))
	}
}

// becomeDense makes h the union of itself and r, which it takes over.
func (h *HLL) becomeDense(r *registers) {
	if dense := h.dense.Load(); dense != nil {
		r.merge(dense)
	} else if h.sparse != nil {
		var own registers
		expand(h.sparse, &own)
		r.merge(&own)
	}
	h.sparse, h.count = nil, 0
	h.dense.Store(r)
}

// copyTo fills r, which is empty.
func (h *HLL) copyTo(r *registers) {
	if dense := h.dense.Load(); dense != nil {
		*r = *dense
	} else if h.sparse != nil {
		expand(h.sparse, r)
	}
}

// An expander reads a sparse sketch's registers. The library shows them only as
// the last bytes of a dense sketch's encoding.
type expander struct {
	dense   *hyperloglog.Sketch
	encoded []byte
}

var expanders = sync.Pool{New: func() any { return &expander{dense: hyperloglog.NewNoSparse()} }}

func expand(sparse *hyperloglog.Sketch, r *registers) {
	e := expanders.Get().(*expander)
	defer expanders.Put(e)
	// Neither call can fail at a fixed, valid precision.
	e.dense.Reset()
	_ = e.dense.Merge(sparse)
	e.encoded, _ = e.dense.AppendBinary(e.encoded[:0])
	ranks := (*[numRegisters]byte)(e.encoded[len(e.encoded)-numRegisters:])
	for i := range r {
		r[i] = binary.LittleEndian.Uint64(ranks[i*8:])
	}
}
