package main

import "github.com/hotset-cache/hotset/policy"

// segmented is a sampled segmented LRU: an entry that has been read outlasts any
// that has not, until it has sat idle for two cachefuls of insertions.
type segmented struct{}

// The word is the stamp of the last use. Stamps are odd, which leaves the lowest
// bit to say "has been read". They rise by 2 a tick.
const ticks, cacheful = 256, 2 * 256

func (s segmented) New(policy.Env) (policy.Evictor, policy.Traits, error) {
	return s, policy.Traits{Samples: 10, Ticks: ticks}, nil
}

func (segmented) Insert(_ uint64, now policy.Now) policy.Word       { return now.Stamp - 1 }
func (segmented) Hit(_ policy.Word, now policy.Now) policy.Word     { return now.Stamp }
func (segmented) Overwrite(w policy.Word, _ policy.Now) policy.Word { return w }

// Score is lowest for the entry to evict.
func (segmented) Score(s *policy.Sample, now policy.Now) {
	for i, w := range s.Words {
		s.Scores[i] = -float32(int32(now.Stamp - w))
		if w&1 == 1 {
			s.Scores[i] += 2 * cacheful
		}
	}
}
