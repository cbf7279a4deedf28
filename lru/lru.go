// Package lru evicts, of a sample of entries, the one unused for longest.
//
// Redis's LRU clock ticks once a second, which at in-process rates would make
// eviction random. These policies count insertions instead.
package lru

import "github.com/hotset-cache/hotset/policy"

// New returns sampled LRU: Redis's allkeys-lru.
func New() policy.Policy { return used{} }

// Modified returns the policy that evicts the entry written longest ago, however
// often it is read: Redis's allkeys-lrm.
func Modified() policy.Policy { return modified{} }

// used keeps the stamp of the last use in the word.
type used struct{}

func (u used) New(policy.Env) (policy.Evictor, policy.Traits, error) {
	return u, policy.Traits{Settled: ^policy.Word(0)}, nil
}

func (used) Insert(_ uint64, now policy.Now) policy.Word         { return now.Stamp - 1 }
func (used) Hit(_ policy.Word, now policy.Now) policy.Word       { return now.Stamp }
func (used) Overwrite(_ policy.Word, now policy.Now) policy.Word { return now.Stamp }

func (used) Score(s *policy.Sample, now policy.Now) {
	for i, w := range s.Words {
		s.Scores[i] = float32(int32(w - now.Stamp))
	}
}

type modified struct{ used }

func (m modified) New(policy.Env) (policy.Evictor, policy.Traits, error) {
	return m, policy.Traits{}, nil
}

func (modified) Hit(w policy.Word, _ policy.Now) policy.Word { return w }
