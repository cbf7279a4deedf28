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
func (wordless) Score(Entry, Now) float64 { return 0 }

type random struct {
	wordless
	draw func() uint64
}

func (random) New(env Env) (Evictor, Traits, error) { return &random{draw: env.Random}, Traits{}, nil }
func (r random) Score(Entry, Now) float64           { return float64(uint32(r.draw())) }

type soonest struct{ wordless }

func (s soonest) New(Env) (Evictor, Traits, error) {
	return s, Traits{Scope: VolatileKeys, Deadlines: true, Time: true}, nil
}
func (soonest) Score(e Entry, now Now) float64 { return float64(e.Deadline - now.Time) }

type none struct{}

func (none) New(Env) (Evictor, Traits, error) { return wordless{}, Traits{Scope: NoKeys}, nil }

type volatile struct{ inner Policy }

func (v volatile) New(env Env) (Evictor, Traits, error) {
	if v.inner == nil {
		return nil, Traits{}, errors.New("policy.Volatile was given no policy")
	}
	evictor, traits, err := v.inner.New(env)
	traits.Scope = max(traits.Scope, VolatileKeys)
	return evictor, traits, err
}
