package sketch_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/axiomhq/hyperloglog"
	"github.com/bits-and-blooms/bloom/v3"

	"github.com/hotset-cache/hotset/sketch"
)

// The peers are not safe for concurrent use. They run with no lock, except in
// the cases with several goroutines.

type filter struct {
	name  string
	clear func()
	add   func([]byte)
	has   func([]byte) bool
	save  func() ([]byte, error)
	load  func([]byte) error
}

func filters(capacity int, rate float64) []filter {
	ours := must(sketch.NewBloom(sketch.BloomOptions{Capacity: capacity, ErrorRate: rate}))
	peer := bloom.NewWithEstimates(uint(capacity), rate)
	return []filter{
		{"hotset", ours.Clear, ours.Add, ours.MayExist, ours.MarshalBinary, ours.UnmarshalBinary},
		{"bits-and-blooms", func() { peer.ClearAll() }, func(item []byte) { peer.Add(item) }, peer.Test, peer.MarshalBinary, peer.UnmarshalBinary},
	}
}

// Every timed Add is of a new item, and every lookup meets a full filter.
func BenchmarkBloom(b *testing.B) {
	for _, c := range []struct {
		name     string
		n, width int
		rate     float64
	}{
		{"10k", 10_000, 16, 0.01},
		{"1m", 1_000_000, 16, 0.01},
		{"10m", 10_000_000, 16, 0.01},
		{"1m-one-in-a-million", 1_000_000, 16, 1e-6},
		{"100k-200B", 100_000, 200, 0.01},
	} {
		b.Run(c.name, func(b *testing.B) {
			items := newCorpus(2*c.n, c.width)
			for _, f := range filters(c.n, c.rate) {
				b.Run("add/"+f.name, func(b *testing.B) {
					for left := b.N; left > 0; left -= c.n {
						f.clear()
						for i := range min(left, c.n) {
							f.add(items.item(i))
						}
					}
				})
				for i := range c.n {
					f.add(items.item(i))
				}
				for half, name := range []string{"present/", "absent/"} {
					b.Run(name+f.name, func(b *testing.B) {
						for left := b.N; left > 0; left -= c.n {
							for i := range min(left, c.n) {
								if f.has(items.item(half*c.n + i)) {
									sink++
								}
							}
						}
					})
				}
			}
		})
	}
}

func BenchmarkBloomWhole(b *testing.B) {
	const n = 1_000_000
	items := newCorpus(n, 16)
	for _, f := range filters(n, 0.01) {
		for i := range n {
			f.add(items.item(i))
		}
		data := must(f.save())
		timed(b, "marshal/"+f.name, func() { must(f.save()) })
		timed(b, "unmarshal/"+f.name, func() { check(b, f.load(data)) })
	}
	opts := sketch.BloomOptions{Capacity: n}
	ours, other := must(sketch.NewBloom(opts)), must(sketch.NewBloom(opts))
	peer, peerOther := bloom.NewWithEstimates(n, 0.01), bloom.NewWithEstimates(n, 0.01)
	for i := range n {
		other.Add(items.item(i))
		peerOther.Add(items.item(i))
	}
	timed(b, "new-and-merge/hotset", func() { ours = must(sketch.NewBloom(opts)); check(b, ours.Merge(other)) })
	timed(b, "new-and-merge/bits-and-blooms", func() { peer = bloom.NewWithEstimates(n, 0.01); check(b, peer.Merge(peerOther)) })
	timed(b, "merge-again/hotset", func() { check(b, ours.Merge(other)) })
	timed(b, "merge-again/bits-and-blooms", func() { check(b, peer.Merge(peerOther)) })
}

func BenchmarkBloomSize(b *testing.B) {
	const n = 1_000_000
	for _, rate := range []float64{0.1, 0.01, 0.001, 1e-4, 1e-6} {
		for _, f := range filters(n, rate) {
			b.Run(fmt.Sprint(rate, "/", f.name), func(b *testing.B) {
				b.ReportMetric(float64(len(must(f.save())))*8/n, "bits/item")
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}

func BenchmarkHLL(b *testing.B) {
	const most = 1 << 20
	items := newCorpus(most, 16)
	ours := func(from, to int) *sketch.HLL {
		h := sketch.NewHLL()
		for i := from; i < to; i++ {
			h.Add(items.item(i))
		}
		return h
	}
	peer := func(from, to int) *hyperloglog.Sketch {
		h := hyperloglog.New14()
		for i := from; i < to; i++ {
			h.Insert(items.item(i))
		}
		return h
	}
	for _, n := range []int{10, 1000, 20_000, most} {
		pair := func(name string, hotset, axiomhq func()) {
			timed(b, fmt.Sprint(name, "-", n, "/hotset"), hotset)
			timed(b, fmt.Sprint(name, "-", n, "/axiomhq"), axiomhq)
		}
		pair("build", func() { ours(0, n) }, func() { peer(0, n) })
		pair("build-and-count", func() { ours(0, n).Count() }, func() { peer(0, n).Estimate() })
		if n == 20_000 {
			continue
		}
		h, other, p, peerOther := ours(0, n/2), ours(n/2, n), peer(0, n/2), peer(n/2, n)
		pair("merge-and-count", func() { h.Merge(other); h.Count() }, func() { _ = p.Merge(peerOther); p.Estimate() })
		pair("marshal", func() { must(h.MarshalBinary()) }, func() { must(p.MarshalBinary()) })
		data, peerData := must(h.MarshalBinary()), must(p.MarshalBinary())
		pair("unmarshal", func() { check(b, h.UnmarshalBinary(data)) }, func() { check(b, p.UnmarshalBinary(peerData)) })
	}
	b.Run("add-64g/hotset", func(b *testing.B) {
		h := sketch.NewHLL()
		spread(b, 64, func(i int) { h.Add(items.item(i % most)) })
	})
	b.Run("add-64g/axiomhq", func(b *testing.B) {
		var mu sync.Mutex
		h := hyperloglog.New14()
		spread(b, 64, func(i int) { mu.Lock(); h.Insert(items.item(i % most)); mu.Unlock() })
	})
}

// The plain way is an exact map under a mutex, whose memory has no bound.
func BenchmarkTopK(b *testing.B) {
	const n, k = 1 << 21, 100
	items := newCorpus(n, 16)
	rng := rand.New(rand.NewPCG(3, 4))
	zipf := rand.NewZipf(rng, 1.1, 1, n-1)
	for _, load := range []struct {
		name string
		next func() uint64
	}{{"skewed", zipf.Uint64}, {"uniform", func() uint64 { return rng.Uint64N(n) }}, {"100-keys", func() uint64 { return rng.Uint64N(100) }}} {
		var text []byte
		for range n {
			text = append(text, items.item(int(load.next()))...)
		}
		stream := corpus{text, string(text), items.width}
		top, counts := must(sketch.NewTopK[string](k)), map[string]uint64{}
		var mu sync.Mutex
		for _, g := range []int{1, 64} {
			name := fmt.Sprint("add-", load.name, "-", g, "g/")
			b.Run(name+"hotset", func(b *testing.B) { spread(b, g, func(i int) { top.Add(stream.string(i % n)) }) })
			b.Run(name+"map", func(b *testing.B) {
				spread(b, g, func(i int) { mu.Lock(); counts[stream.string(i%n)]++; mu.Unlock() })
			})
		}
		if load.name == "skewed" {
			timed(b, "top/hotset", func() { top.Top() })
			timed(b, "top/map", func() {
				best := make([]sketch.Item[string], 0, k+1)
				for key, count := range counts {
					if len(best) < k || count > best[k-1].Count {
						at, _ := slices.BinarySearchFunc(best, count, func(item sketch.Item[string], n uint64) int { return cmp.Compare(n, item.Count) })
						best = slices.Insert(best, at, sketch.Item[string]{Key: key, Count: count})[:min(k, len(best)+1)]
					}
				}
			})
		}
	}
}
