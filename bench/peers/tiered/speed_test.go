package tiered_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/redis/rueidis"

	"github.com/hotset-cache/hotset/tiered"
)

type textOptions = tiered.Options[string, string]

// BenchmarkHit reads keys that the local cache holds, at random.
func BenchmarkHit(b *testing.B) {
	s := standalone(b)
	hits(b, s, "string", 1, 1000, text(100))
	hits(b, s, "string-100k-keys", 1, 100_000, text(100))
	hits(b, s, "string-100KB", 1, 100, text(100_000))
	hits(b, s, "string-256-goroutines", 256, 1000, text(100))
	hits(b, s, "flat-struct", 1, 1000, flatUser)
	hits(b, s, "copied-struct", 1, 1000, deepUser)
}

func hits[V any](b *testing.B, s site, title string, goroutines, n int, value V) {
	b.Run(title, func(b *testing.B) {
		keys := populate(b, s, n, encode(value))
		order := make([]int32, 1<<18)
		for i := range order {
			order[i] = rand.Int32N(int32(n)) //nolint:gosec // a workload
		}
		all := contenders(tiered.Options[string, V]{})
		for _, c := range all[:len(all)-1] { // plain go-redis has no local cache
			b.Run(c.name, func(b *testing.B) {
				client := c.open(b, s)
				parallel(b, 64, n, func(i int) error {
					_, err := client.get(background, keys[i])
					return err
				})
				b.ReportAllocs()
				b.ResetTimer()
				parallel(b, goroutines, goroutines, func(g int) error {
					for i := b.N * g / goroutines; i < b.N*(g+1)/goroutines; i++ {
						if _, err := client.get(background, keys[order[i%(1<<18)]]); err != nil {
							return err
						}
					}
					return nil
				})
			})
		}
	})
}

// BenchmarkColdRead reads each key once, so that every read goes to Redis.
func BenchmarkColdRead(b *testing.B) {
	s := standalone(b)
	coldReads(background, b, s, "64-goroutines", 64, text(100))
	coldReads(b.Context(), b, s, "64-goroutines-cancellable", 64, text(100))
	coldReads(background, b, s, "64-goroutines-8B", 64, text(8))
	coldReads(background, b, s, "64-goroutines-100KB", 64, text(100_000))
	coldReads(background, b, s, "64-goroutines-struct", 64, deepUser)
	coldReads(background, b, s, "8-goroutines", 8, text(100))
	coldReads(background, b, s, "256-goroutines", 256, text(100))
	coldReads(background, b, s, "lone", 1, text(100))
	coldReads(background, b, s, "lone-100KB", 1, text(100_000))
	coldReads(b.Context(), b, s, "lone-cancellable", 1, text(100))
}

func coldReads[V any](ctx context.Context, b *testing.B, s site, title string, goroutines int, value V) {
	for _, c := range contenders(tiered.Options[string, V]{}) {
		b.Run(title+"/"+c.name, func(b *testing.B) {
			keys := populate(b, s, b.N+goroutines, encode(value))
			client := c.open(b, s)
			read := func(i int) error {
				_, err := client.get(ctx, keys[i])
				return err
			}
			parallel(b, goroutines, goroutines, func(i int) error { return read(b.N + i) }) // opens connections
			spread(b, goroutines, read)
		})
	}
}

// BenchmarkWrite overwrites 10,000 keys in turn, or fewer if the values are large.
func BenchmarkWrite(b *testing.B) {
	s := standalone(b)
	writes(b, s, "64-goroutines", 64, textOptions{}, text(100))
	writes(b, s, "64-goroutines-around", 64, textOptions{WriteAround: true}, text(100))
	writes(b, s, "64-goroutines-100KB", 64, textOptions{}, text(100_000))
	writes(b, s, "64-goroutines-5KB", 64, textOptions{}, text(5000))
	writes(b, s, "64-goroutines-8B", 64, textOptions{}, text(8))
	writes(b, s, "8-goroutines", 8, textOptions{}, text(100))
	writes(b, s, "256-goroutines", 256, textOptions{}, text(100))
	writes(b, s, "lone", 1, textOptions{}, text(100))
	writes(b, s, "lone-around", 1, textOptions{WriteAround: true}, text(100))
}

func writes(b *testing.B, s site, title string, goroutines int, o textOptions, value string) {
	for _, c := range contenders(o) {
		b.Run(title+"/"+c.name, func(b *testing.B) {
			keys := populate(b, s, min(10_000, (50<<20)/len(value)), value)
			client := c.open(b, s)
			write := func(i int) error { return client.set(background, keys[i%len(keys)], value) }
			parallel(b, goroutines, goroutines, write)
			spread(b, goroutines, write)
		})
	}
}

// BenchmarkInsert writes each key once, so that no two writes share a refill of L1.
func BenchmarkInsert(b *testing.B) {
	s, value := standalone(b), text(100)
	for _, c := range contenders(textOptions{}) {
		b.Run("64-goroutines/"+c.name, func(b *testing.B) {
			populate(b, s, 0, value)
			client := c.open(b, s)
			each(b, 64, makeKeys(b.N+64), func(k key) error { return client.set(background, k, value) })
		})
	}
}

// BenchmarkGetMany reads 100 cold keys an operation, on one goroutine.
func BenchmarkGetMany(b *testing.B) { batches(b, standalone(b), "100-keys") }

func batches(b *testing.B, s site, title string) {
	const size = 100
	run := func(contender string, open func(*testing.B) func(short, full []string) (int, error)) {
		b.Run(title+"/"+contender, func(b *testing.B) {
			var short, full []string
			for _, k := range populate(b, s, (b.N+1)*size, text(100)) {
				short, full = append(short, k.short), append(full, k.full)
			}
			read := open(b)
			op := func(i int) error {
				n, err := read(short[i*size:][:size], full[i*size:][:size])
				if err == nil && n != size {
					err = fmt.Errorf("got %d values", n)
				}
				return err
			}
			check(b, op(b.N))
			spread(b, 1, op)
		})
	}
	run("hotset", func(b *testing.B) func(_, _ []string) (int, error) {
		c := openHotset(b, s, textOptions{})
		return func(keys, _ []string) (int, error) {
			values, err := c.GetMany(background, keys)
			return len(values), err
		}
	})
	run("hotset-one-by-one", func(b *testing.B) func(_, _ []string) (int, error) {
		c := openHotset(b, s, textOptions{})
		return func(keys, _ []string) (int, error) {
			for _, k := range keys {
				if _, err := c.Get(background, k); err != nil {
					return 0, err
				}
			}
			return len(keys), nil
		}
	})
	run("go-redis", func(b *testing.B) func(_, _ []string) (int, error) {
		rdb := s.goRedis(b)
		return func(_, keys []string) (int, error) {
			if !s.cluster {
				values, err := rdb.MGet(background, keys...).Result()
				return len(values), err
			}
			pipe := rdb.Pipeline()
			for _, k := range keys {
				pipe.Get(background, k)
			}
			values, err := pipe.Exec(background)
			return len(values), err
		}
	})
	run("rueidis", func(b *testing.B) func(_, _ []string) (int, error) {
		c := openRueidis(b, s)
		return func(_, keys []string) (int, error) {
			values, err := rueidis.MGetCache(c, background, ttl, keys)
			return len(values), err
		}
	})
}

// BenchmarkCluster repeats the main cases on three masters.
func BenchmarkCluster(b *testing.B) {
	s := cluster(b)
	coldReads(background, b, s, "cold-reads", 64, text(100))
	coldReads(background, b, s, "lone-miss", 1, text(100))
	writes(b, s, "writes", 64, textOptions{}, text(100))
	writes(b, s, "writes-around", 64, textOptions{WriteAround: true}, text(100))
	batches(b, s, "100-keys")
}
