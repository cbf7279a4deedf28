// Package lfu evicts, of a sample of entries, the one used least often, with
// Redis's logarithmic counter and decay.
//
// The counter has 8 bits, starts at 5 and survives an overwrite. An access first
// takes 1 off for each whole decay time since the last access, then adds 1 with
// probability 1 / (max(counter-5, 0)*LogFactor + 1).
package lfu

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/hotset-cache/hotset/policy"
)

const (
	// Linear is the LogFactor at which every access counts: Redis's lfu-log-factor 0.
	Linear = math.MinInt32
	// NoDecay is the DecayTime at which counters never fall: Redis's lfu-decay-time 0.
	NoDecay time.Duration = math.MaxInt64
)

// Options are the settings of the policy.
type Options struct {
	// LogFactor slows the counter: at the default of 10, a thousand hits bring it to
	// about 19 and a million saturate it.
	LogFactor int
	// DecayTime is the idle time that takes 1 off the counter. The default is a
	// minute, the least a millisecond.
	DecayTime time.Duration
}

// New returns sampled LFU: Redis's allkeys-lfu. engine.New reports bad options.
func New(o Options) policy.Policy { return settings(o) }

// A word holds the counter in its low byte, and above it the time of the last
// access in steps. That time wraps after a million decay times.
const (
	initial       = 5
	counterMask   = 0xff
	timeShift     = 8
	stepsPerDecay = 16
	// An access can seem to lie this many steps ahead, when another goroutine
	// has read the clock later.
	skew = 1 << 16
)

type settings Options

func (s settings) New(env policy.Env) (policy.Evictor, policy.Traits, error) {
	factor, decay := cmp.Or(s.LogFactor, 10), cmp.Or(s.DecayTime, time.Minute)
	if factor == Linear {
		factor = 0
	}
	if factor < 0 {
		return nil, policy.Traits{}, fmt.Errorf("lfu: LogFactor is %d, want 1 or more, or lfu.Linear", factor)
	}
	if decay < time.Millisecond {
		return nil, policy.Traits{}, fmt.Errorf("lfu: DecayTime is %v, want at least 1ms, or lfu.NoDecay", decay)
	}
	l := &lfu{random: env.Random}
	if decay != NoDecay {
		l.step = decay / stepsPerDecay
	}
	for counter := range counterMask {
		l.odds[counter] = uint64((1 << 32) / (float64(max(counter-initial, 0))*float64(factor) + 1))
	}
	return l, policy.Traits{Time: decay != NoDecay}, nil
}

type lfu struct {
	step   time.Duration // 0 without decay
	random func() uint64
	odds   [counterMask + 1]uint64 // in 2^32, that an access raises each counter
}

// time returns the present in the form that words hold it.
func (l *lfu) time(now policy.Now) policy.Word {
	if l.step == 0 {
		return 0
	}
	return policy.Word(now.Time/l.step) << timeShift
}

func decayed(w, present policy.Word) policy.Word {
	counter := w & counterMask
	idle := (present - (w - counter)) >> timeShift
	if idle >= 1<<(32-timeShift)-skew {
		return counter
	}
	return counter - min(counter, idle/stepsPerDecay)
}

func (l *lfu) Insert(_ uint64, now policy.Now) policy.Word { return l.time(now) | initial }

func (l *lfu) Hit(w policy.Word, now policy.Now) policy.Word {
	present := l.time(now)
	counter := decayed(w, present)
	if l.random()>>32 < l.odds[counter&counterMask] {
		counter++
	}
	return present | counter
}

func (l *lfu) Overwrite(w policy.Word, now policy.Now) policy.Word { return l.Hit(w, now) }

func (l *lfu) Score(s *policy.Sample, now policy.Now) {
	present := l.time(now)
	for i, w := range s.Words {
		s.Scores[i] = float32(decayed(w, present))
	}
}

func (l *lfu) Frequency(w policy.Word, now policy.Now) int { return int(decayed(w, l.time(now))) }
