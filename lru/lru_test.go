package lru_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hotset-cache/hotset/engine"
	"github.com/hotset-cache/hotset/lru"
	"github.com/hotset-cache/hotset/policy"
)

func Example() {
	c, _ := engine.New(engine.Options[string, int]{MaxEntries: 2, Policy: lru.New()})
	_ = c.Set("a", 1)
	_ = c.Set("b", 2)
	c.Get("a")
	_ = c.Set("c", 3)
	fmt.Println(c.Get("a"))
	fmt.Println(c.Get("b"))
	// Output:
	// 1 true
	// 0 false
}

// survivors fills a cache, uses its older half, inserts half a cacheful more, and
// counts what is left of the half that was used.
func survivors(t *testing.T, p policy.Policy, samples int, use func(c *engine.Cache[int, int], key int)) (n int) {
	c, err := engine.New(engine.Options[int, int]{MaxEntries: 2000, Policy: p, Samples: samples, Seed: 1})
	require.NoError(t, err)
	for key := range 3000 {
		if key == 2000 {
			for old := range 1000 {
				use(c, old)
			}
		}
		require.NoError(t, c.Set(key, 0))
	}
	for key := range c.All() {
		if key < 1000 {
			n++
		}
	}
	return n
}

func TestWhatCountsAsAUse(t *testing.T) {
	get := func(c *engine.Cache[int, int], key int) { c.Get(key) }
	set := func(c *engine.Cache[int, int], key int) { require.NoError(t, c.Set(key, 1)) }
	peek := func(c *engine.Cache[int, int], key int) { c.Peek(key) }
	require.Greater(t, survivors(t, lru.New(), 0, get), 750)
	require.Greater(t, survivors(t, lru.New(), 0, set), 750)
	require.Less(t, survivors(t, lru.New(), 0, peek), 250)
	require.Greater(t, survivors(t, lru.Modified(), 0, set), 750)
	require.Less(t, survivors(t, lru.Modified(), 0, get), 250)

	require.Greater(t, survivors(t, lru.New(), 32, get), survivors(t, lru.New(), 3, get)+100, "more samples come closer to true LRU")
}

func TestOrderSurvivesTheStampsWrap(t *testing.T) {
	evictor, _, err := lru.New().New(policy.Env{})
	require.NoError(t, err)
	before, after := policy.Now{Stamp: 1<<32 - 1}, policy.Now{Stamp: 1}
	s := policy.Sample{Words: []policy.Word{evictor.Insert(0, before), evictor.Insert(0, after)}, Scores: make([]float32, 2)}
	evictor.Score(&s, after)
	require.Less(t, s.Scores[0], s.Scores[1])
}
