package adaptive

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hotset-cache/hotset/policy"
)

func TestASurveyedWordNeverWrapsRoundToYoung(t *testing.T) {
	e := new(evictor)
	e.init()
	start := policy.Word(math.MaxUint32 - 1000) // the stamp wraps too
	words, oldest := []policy.Word{e.Insert(1, policy.Now{Stamp: start})}, uint32(0)
	for tick := range policy.Word(5 * tickRange) {
		now := policy.Now{Stamp: start + 2*tick}
		if tick%(16*cacheful) == 0 {
			e.Survey(policy.Census{Entries: words, Ticks: 1, Insertions: 1, Capacity: 100}, now)
		}
		bucket := cellOf(words[0], now.Stamp) % cellsPerClass
		require.GreaterOrEqual(t, bucket, oldest, "at tick %d", tick)
		oldest = bucket
	}
	require.EqualValues(t, buckets-1, oldest)
}

func TestAKeyThatReturnsResumesItsClass(t *testing.T) {
	e, history := new(evictor), new(policy.History)
	e.init()
	w := e.Insert(42, policy.Now{Stamp: 1})
	w = e.Hit(w, policy.Now{Stamp: 3})
	e.Remember(history, w, policy.Now{Stamp: 5})
	now := policy.Now{Stamp: 7}
	require.Equal(t, e.Insert(43, now), e.Recall(history, 43, now))
	require.EqualValues(t, 2, classOf(e.Recall(history, 42, now))&maxCount)
	require.Zero(t, *history)
}

func TestIndexesAreTheBestRatioOverEveryStoppingAge(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 50 {
		var rates [buckets]float64
		for b := range rates {
			rates[b] = math.Exp(-12*r.Float64()) / 4
		}
		for from, got := range indexes(&rates) {
			best, hits, held := 0.0, 0.0, 0.0
			for b := from; b < buckets; b++ {
				read := (1 - hits) * (1 - math.Exp(-rates[b]*width(b)))
				hits, held = hits+read, held+read/rates[b]
				best = max(best, hits/held)
			}
			require.InEpsilon(t, best, got, 1e-6)
		}
	}
}
