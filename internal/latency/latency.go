// Package latency finds percentiles of durations in fixed memory.
package latency

import (
	"math"
	"slices"
	"sync/atomic"
	"time"
)

// Bucket i counts durations of up to 2^(i/perDoubling) nanoseconds.
const (
	perDoubling = 16
	buckets     = 40 * perDoubling // to about a quarter of an hour
)

// A Histogram counts durations. The zero value is empty, and it is safe for concurrent use.
type Histogram struct {
	counts [buckets]atomic.Uint64
}

// Add counts d.
func (h *Histogram) Add(d time.Duration) {
	h.counts[min(int(math.Ceil(perDoubling*math.Log2(float64(max(d, 1))))), buckets-1)].Add(1)
}

// Count returns how many durations were added.
func (h *Histogram) Count() uint64 { return h.cumulative()[buckets-1] }

// Quantile returns the duration that the share q of those added do not exceed, rounded up by less
// than 5%. It is 0 for an empty Histogram.
func (h *Histogram) Quantile(q float64) time.Duration {
	upTo := h.cumulative()
	if upTo[buckets-1] == 0 {
		return 0
	}
	i, _ := slices.BinarySearch(upTo[:], uint64(math.Ceil(q*float64(upTo[buckets-1]))))
	return time.Duration(math.Exp2(float64(i) / perDoubling))
}

func (h *Histogram) cumulative() (upTo [buckets]uint64) {
	var sum uint64
	for i := range upTo {
		sum += h.counts[i].Load()
		upTo[i] = sum
	}
	return upTo
}
