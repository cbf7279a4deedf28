package policy_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/hotset-cache/hotset/engine"
	"github.com/hotset-cache/hotset/lru"
	"github.com/hotset-cache/hotset/policy"
)

// fifo evicts the entry that came first. Its word is the stamp of the insertion.
type fifo struct{}

func (f fifo) New(policy.Env) (policy.Evictor, policy.Traits, error) { return f, policy.Traits{}, nil }

func (fifo) Insert(_ uint64, now policy.Now) policy.Word       { return now.Stamp }
func (fifo) Hit(w policy.Word, _ policy.Now) policy.Word       { return w }
func (fifo) Overwrite(w policy.Word, _ policy.Now) policy.Word { return w }

func (fifo) Score(s *policy.Sample, now policy.Now) {
	for i, w := range s.Words {
		s.Scores[i] = float32(int32(w - now.Stamp))
	}
}

func Example() {
	c, _ := engine.New(engine.Options[string, int]{MaxEntries: 2, Policy: fifo{}})
	for i, key := range []string{"a", "b", "c"} {
		_ = c.Set(key, i)
	}
	fmt.Println(c.Get("a"))
	fmt.Println(c.Get("b"))
	// Output:
	// 0 false
	// 1 true
}

func ExampleVolatile() {
	c, _ := engine.New(engine.Options[string, int]{MaxEntries: 1, Policy: policy.Volatile(lru.New())})
	fmt.Println(c.SetWithTTL("may go", 1, time.Hour))
	fmt.Println(c.Set("stays", 2))
	fmt.Println(errors.Is(c.Set("no room", 3), engine.ErrNoRoom))
	// Output:
	// <nil>
	// <nil>
	// true
}
