package adaptive_test

import (
	"fmt"

	"github.com/hotset-cache/hotset/adaptive"
	"github.com/hotset-cache/hotset/engine"
)

// A loop over more keys than fit is the worst case of LRU, which would never hit.
func Example() {
	c, _ := engine.New(engine.Options[int, int]{MaxEntries: 1000, Policy: adaptive.New(), Stats: true})
	for i := range 100_000 {
		if _, ok := c.Get(i % 1500); !ok {
			_ = c.Set(i%1500, i)
		}
	}
	fmt.Println(c.Stats().HitRatio() > 0.5)
	// Output: true
}
