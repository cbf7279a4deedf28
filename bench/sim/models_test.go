package sim_test

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotset-cache/hotset/bench/sim"
	"github.com/hotset-cache/hotset/bench/trace"
)

// randomTrace mixes reads, writes and deletes of a few keys whose sizes change.
func randomTrace(t *testing.T, seed uint64, keys, length int) (*trace.Trace, []trace.Request) {
	random := rand.New(rand.NewPCG(seed, 0))
	var text strings.Builder
	text.WriteString("op,key,size\nget,0,1\n")
	for range length {
		op := []string{"get", "get", "get", "get", "set", "delete"}[random.IntN(6)]
		fmt.Fprintf(&text, "%s,%d,%d\n", op, random.IntN(keys), 1+random.IntN(9))
	}
	tr := loadText(t, text.String())
	var all []trace.Request
	for batch := range tr.Batches() {
		all = append(all, batch...)
	}
	return tr, all
}

// mostHits tries every choice of what to keep. A state is the set of cached keys.
func mostHits(requests []trace.Request, capacity int) (most int64) {
	states := map[uint]int64{0: 0}
	for _, req := range requests {
		key, next := uint(1)<<req.Key, map[uint]int64{}
		for held, hits := range states {
			if req.Op == trace.Get && held&key != 0 {
				hits++
			}
			if held |= key; req.Op == trace.Delete {
				held &^= key
			}
			for kept := range held + 1 {
				if kept&^held == 0 && bits.OnesCount(kept) <= capacity {
					next[kept] = max(next[kept], hits)
				}
			}
			most = max(most, hits)
		}
		states = next
	}
	return most
}

func TestTheOptimumIsTheBestOfAllChoices(t *testing.T) {
	for seed := range uint64(30) {
		capacity := 1 + int(seed%3)
		tr, requests := randomTrace(t, seed, 5, 150)
		got := hits(t, tr, "opt,"+everyKind, sim.Entries(capacity), sim.Conditions{})
		require.Equal(t, mostHits(requests, capacity), got[0], "seed %d", seed)
		require.Equal(t, got[0], slices.Max(got), "seed %d", seed)
	}
}

func TestLRUByBytesIsAListInOrderOfUse(t *testing.T) {
	for seed := range uint64(30) {
		capacity := 3 + uint32(seed)
		tr, requests := randomTrace(t, seed, 12, 500)
		var list []trace.Request
		var want int64
		for at, req := range requests {
			soon := requests[at+1 : min(at+101, len(requests))]
			next := slices.IndexFunc(soon, func(r trace.Request) bool { return r.Key == req.Key })
			if i := slices.IndexFunc(list, func(r trace.Request) bool { return r.Key == req.Key }); i >= 0 {
				if req.Op == trace.Get {
					want++
					req.Size = list[i].Size
				}
				list = slices.Delete(list, i, i+1)
			} else if req.Op == trace.Get && next >= 0 && soon[next].Op == trace.Set {
				continue // that write is the fill
			}
			if req.Op != trace.Delete && req.Size <= capacity {
				list = slices.Insert(list, 0, req)
			}
			var used uint32
			list = slices.DeleteFunc(list, func(r trace.Request) bool { used += r.Size; return used > capacity })
		}
		// The other two must get through the same changes of size.
		got := hits(t, tr, "lru,arc,s3fifo", sim.Bytes(int64(capacity)), sim.Conditions{})
		require.Equal(t, want, got[0], "seed %d", seed)
	}
}

func TestARCAndS3FIFOKeepHotKeysThroughAScan(t *testing.T) {
	hot := "a\nb\nc\nd\ne\n"
	text := hot + hot + hot
	for i := range 100 {
		text += fmt.Sprintln(i)
	}
	assert.Equal(t, []int64{10, 15, 15, 15}, hits(t, loadText(t, text+hot), "lru,arc,s3fifo,opt", sim.Entries(10), sim.Conditions{}))
}
