package sketch

import (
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
	if h.count != 0 {
		return h.count
	}
	if dense := h.dense.Load(); dense != nil {
		h.count = dense.count()
	} else {
		h.count = marksOf(h.sparse).count()
	}
	return h.count
}

// Merge adds all of other's items to h.
func (h *HLL) Merge(other *HLL) {
	// Holding both locks would deadlock with a merge the other way.
	other.mu.Lock()
	marks, dense := marksOf(other.sparse), other.dense.Load()
	if dense != nil {
		dense = new(*dense)
	}
	other.mu.Unlock()

	h.mu.Lock()
	defer h.mu.Unlock()
	switch own := h.dense.Load(); {
	case dense != nil && own != nil:
		dense.merge(own)
		h.setDense(dense)
	case dense != nil:
		dense.putAll(marksOf(h.sparse))
		h.setDense(dense)
	case own != nil:
		for _, m := range marks {
			h.raise(m)
		}
	default:
		marks = marks.union(marksOf(h.sparse))
		h.setMarks(marks)
		h.count = marks.count() // cheap while the marks are at hand
	}
}

// Clear forgets all items.
func (h *HLL) Clear() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.setMarks(nil)
}

// MarshalBinary returns the string that Redis keeps for a HyperLogLog. After a
// SET, it works with PFADD, PFCOUNT and PFMERGE.
func (h *HLL) MarshalBinary() ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if dense := h.dense.Load(); dense != nil {
		return dense.encode(), nil
	}
	return marksOf(h.sparse).encode(), nil
}

// UnmarshalBinary replaces h with the HyperLogLog in data, which comes from
// MarshalBinary or a GET. On [ErrDamaged] h is unchanged.
func (h *HLL) UnmarshalBinary(data []byte) error {
	marks, packed, err := decodeHLL(data)
	var dense *registers
	if len(packed) > 0 {
		dense = new(registers)
		err = mergeDense(dense, packed)
	}
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if dense != nil {
		h.setDense(dense)
	} else {
		h.setMarks(marks)
	}
	return nil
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
	h.sparse.InsertHash(m.hash())
	if h.inserts++; h.inserts%insertsPerSizeCheck == 0 && h.sparse.Estimate() > maxSparseRegisters {
		h.setDense(marksOf(h.sparse).registers())
	}
}

func (h *HLL) setMarks(marks markList) {
	if len(marks) > maxSparseRegisters {
		h.setDense(marks.registers())
		return
	}
	h.sparse, h.count = sparseOf(marks), 0
	h.dense.Store(nil)
}

func (h *HLL) setDense(r *registers) {
	h.sparse, h.count = nil, 0
	h.dense.Store(r)
}
