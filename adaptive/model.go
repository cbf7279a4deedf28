package adaptive

import (
	"math"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/hotset-cache/hotset/policy"
)

type model struct {
	scores   [classes * cellsPerClass]atomic.Uint32
	thinning atomic.Uint32
	_        [64]byte
	counted  [classes * cellsPerClass]atomic.Uint32

	mu                      sync.Mutex
	exposure                [classes * cellsPerClass]float32
	accesses                [classes * cellsPerClass]float32
	inserted, due, lapStart float64
	fade                    float32
	next                    int
}

func (m *model) countAccess(w, stamp policy.Word) {
	if thinning := m.thinning.Load(); dice(w, stamp)>>6&thinning == 0 {
		m.counted[cellOf(w, stamp)].Add(thinning + 1)
	}
}

func (m *model) Survey(c policy.Census, now policy.Now) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expose(c.Entries, float32(c.Ticks), now.Stamp)
	if c.History != nil {
		m.expose(c.History[:], float32(c.Ticks), now.Stamp)
	}
	if m.inserted += float64(c.Insertions); m.inserted < m.due {
		return
	}
	m.due = m.inserted + min(m.inserted/8, 4096)/classes
	if m.next == 0 {
		halfLife := max(K.Half*float64(c.Capacity), K.HalfMin)
		m.fade, m.lapStart = float32(math.Exp2((m.lapStart-m.inserted)/halfLife)), m.inserted
		m.thinning.Store(1<<min(bits.Len(uint(c.Capacity>>12)), 10) - 1)
	}
	m.rescore(m.next)
	m.next = (m.next + 1) % classes
}

func (m *model) expose(words []policy.Word, ticks float32, stamp policy.Word) {
	for i, w := range words {
		if w == 0 {
			continue
		}
		m.exposure[cellOf(w, stamp)] += ticks
		if age := ageOf(w, stamp); age > maxAge && age < futureAge {
			words[i] = w&^stampMask | (stamp-2*maxAge)&stampMask
		}
	}
}

func (m *model) rescore(class int) {
	first := class * cellsPerClass
	unit := float64(m.thinning.Load()+1) * K.PriorN
	var hit, held [buckets]float64
	for b := range buckets {
		i := first + b
		m.accesses[i] = m.accesses[i]*m.fade + float32(m.counted[i].Swap(0))
		m.exposure[i] *= m.fade
		start, width := bucketStart(b), bucketStart(b+1)-bucketStart(b)
		rate := (float64(m.accesses[i]) + unit) / (float64(m.exposure[i]) + unit*K.Prior*(start+width/2))
		hit[b] = -math.Expm1(-rate * width)
		held[b] = hit[b] / rate
	}
	for b := range buckets {
		best, hits, time, left := 0.0, 0.0, 0.0, 1.0
		for end := b; end < buckets; end++ {
			hits, time, left = hits+left*hit[end], time+left*held[end], left*(1-hit[end])
			best = max(best, hits/time)
		}
		m.scores[first+b].Store(math.Float32bits(float32(best)))
	}
}
