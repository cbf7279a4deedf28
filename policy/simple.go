package policy

import "errors"

// Random evicts any entry: Redis's allkeys-random.
func Random() Policy { return random{} }

// TTL evicts the entry that expires soonest, and none without a TTL: Redis's
// volatile-ttl.
func TTL() Policy { return soonest{} }

// None evicts nothing, so a full cache refuses writes: Redis's noeviction.
func None() Policy { return none{} }

// Volatile limits p to entries with a TTL, as Redis's volatile- policies do.
func Volatile(p Policy) Policy { return volatile{p} }

// wordless is the part of an Evictor that keeps no word.
type wordless struct{}

func (wordless) Insert(uint64, Now) Word  { return 0 }
func (wordless) Hit(Word, Now) Word       { return 0 }
func (wordless) Overwrite(Word, Now) Word { return 0 }
func (wordless) Score(s *Sample, _ Now)   { clear(s.Scores) }

type random struct {
	wordless
	draw func() uint64
}

func (random) New(env Env) (Evictor, Traits, error) { return &random{draw: env.Random}, Traits{}, nil }

func (r random) Score(s *Sample, _ Now) {
	x := r.draw()
	for i := range s.Scores {
		x = x*6364136223846793005 + 1 // Knuth's multiplier
		s.Scores[i] = float32(x >> 40)
	}
}

type soonest struct{ wordless }

func (s soonest) New(Env) (Evictor, Traits, error) {
	return s, Traits{Scope: VolatileKeys, Deadlines: true, Time: true}, nil
}

func (soonest) Score(s *Sample, now Now) {
	for i, deadline := range s.Deadlines {
		s.Scores[i] = float32(deadline - now.Time)
	}
}

type none struct{}

func (none) New(Env) (Evictor, Traits, error) { return wordless{}, Traits{Scope: NoKeys}, nil }

type volatile struct{ inner Policy }

func (v volatile) New(env Env) (Evictor, Traits, error) {
	if v.inner == nil {
		return nil, Traits{}, errors.New("policy: Volatile was given no policy")
	}
	evictor, traits, err := v.inner.New(env)
	traits.Scope = max(traits.Scope, VolatileKeys)
	return evictor, traits, err
}
