// Package adaptive is the default eviction policy. It learns, from the cache's own
// traffic, which entries earn their place.
package adaptive

import (
	"math"

	"github.com/hotset-cache/hotset/policy"
)

// New returns the policy. It has no settings.
func New() policy.Policy { return description{} }

type description struct{}

func (description) New(policy.Env) (policy.Evictor, policy.Traits, error) {
	a := new(evictor)
	for class := range classes {
		a.rescore(class)
	}
	return a, policy.Traits{Samples: K.Samples, Ticks: ticksPerCacheful, Settled: stampMask, Probation: true}, nil
}

type evictor struct{ model }

func (*evictor) Insert(hash uint64, now policy.Now) policy.Word {
	return fingerprint(hash) | (now.Stamp-1)&stampMask
}

func (a *evictor) Hit(w policy.Word, now policy.Now) policy.Word {
	if (w^now.Stamp)&stampMask == 0 {
		return w
	}
	a.countAccess(w, now.Stamp)
	return accessed(w, now.Stamp)
}

func (a *evictor) Overwrite(w policy.Word, now policy.Now) policy.Word { return a.Hit(w, now) }

func (a *evictor) Score(s *policy.Sample, now policy.Now) {
	scores := s.Scores[:len(s.Words)]
	for i, w := range s.Words {
		scores[i] = math.Float32frombits(a.scores[cellOf(w, now.Stamp)].Load())
	}
	for i, cost := range s.Costs {
		scores[i] /= float32(max(cost, 1))
	}
}

func (a *evictor) Recall(h *policy.History, hash uint64, now policy.Now) policy.Word {
	print := fingerprint(hash)
	for i, w := range h {
		if (w^print)>>fingerprintShift == 0 {
			h[i] = 0
			return a.Hit(w, now)
		}
	}
	return a.Insert(hash, now)
}

func (a *evictor) Remember(h *policy.History, w policy.Word, now policy.Now) {
	stalest := uint32(0)
	for i, r := range h {
		staleness := (ageOf(r, now.Stamp) + 1) << 8 >> (classOf(r) & maxCount >> K.HistShift)
		if r == 0 {
			staleness = 1 << 24
		}
		stalest = max(stalest, staleness<<4|uint32(i))
	}
	h[stalest%uint32(len(h))] = w
}
