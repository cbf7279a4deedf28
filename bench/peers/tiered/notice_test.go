package tiered_test

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// BenchmarkSeeWrite measures the time from the start of a write until another
// instance, which held the old value, reads the new one.
func BenchmarkSeeWrite(b *testing.B) {
	s := standalone(b)
	for _, c := range contenders(textOptions{})[:2] { // go-redis/cache does not learn of writes
		b.Run("loopback/"+c.name, func(b *testing.B) {
			k := populate(b, s, 1, "first")[0]
			writer, reader := c.open(b, s), c.open(b, s)
			var times []time.Duration
			for i := 0; b.Loop(); i++ {
				want, start := strconv.Itoa(i), time.Now()
				check(b, writer.set(background, k, want))
				for got, err := "", error(nil); got != want; runtime.Gosched() {
					got, err = reader.get(background, k)
					check(b, err)
				}
				times = append(times, time.Since(start))
			}
			b.ReportMetric(quantile(times, 0.5), "median-ns")
		})
	}
}

func quantile(times []time.Duration, q float64) float64 {
	slices.Sort(times)
	return float64(times[int(q*float64(len(times)-1))])
}

// BenchmarkListeners measures the CPU time that Redis spends on one write while
// some instances listen. Redis sends one notice for all writes of a pipeline.
func BenchmarkListeners(b *testing.B) {
	for _, instances := range []int{0, 1, 10, 50, 200} {
		b.Run(strconv.Itoa(instances), func(b *testing.B) {
			s := standalone(b)
			for range instances {
				openHotset(b, s, textOptions{})
			}
			rdb, keys := s.goRedis(b).(*redis.Client), makeKeys(100)
			for _, size := range []int{1, 100} {
				b.Run(fmt.Sprint("pipeline-of-", size), func(b *testing.B) {
					before := serverCPU(b, rdb)
					for b.Loop() {
						pipe := rdb.Pipeline()
						for _, k := range keys[:size] {
							pipe.Set(background, k.full, "v", ttl)
						}
						_, err := pipe.Exec(background)
						check(b, err)
					}
					b.ReportMetric((serverCPU(b, rdb)-before)*1e6/float64(b.N*size), "redis-µs/write")
				})
			}
		})
	}
}

// serverCPU returns seconds.
func serverCPU(b *testing.B, rdb *redis.Client) (total float64) {
	info := rdb.InfoMap(background, "cpu")
	for _, field := range []string{"used_cpu_sys", "used_cpu_user"} {
		seconds, err := strconv.ParseFloat(info.Item("CPU", field), 64)
		check(b, err)
		total += seconds
	}
	return total
}

// BenchmarkForeignJob measures the 99th percentile of hits, two clock readings
// included, while another program rewrites a million other keys. The job's keys
// are the cache's own, or for comparison have a prefix that sends no notices.
func BenchmarkForeignJob(b *testing.B) {
	s := standalone(b)
	for _, job := range []struct{ title, prefix string }{{"unnoticed", "other:"}, {"noticed", name + ":"}} {
		b.Run(job.title, func(b *testing.B) {
			keys := populate(b, s, 1000, text(100))
			c, rdb := openHotset(b, s, textOptions{}), s.goRedis(b)
			var times []time.Duration
			for b.Loop() {
				var done atomic.Bool
				go func() {
					defer done.Store(true)
					const rewrite = `for i = 1, 200 do redis.call('SET', ARGV[1] .. (ARGV[2] + i), 'v') end return 1`
					for from := 0; from < 1_000_000 && !b.Failed(); from += 200 {
						if err := rdb.Eval(background, rewrite, nil, job.prefix, from).Err(); err != nil {
							b.Error(err)
						}
					}
				}()
				for i := 0; !done.Load(); i++ {
					start := time.Now()
					_, err := c.Get(background, keys[i%len(keys)].short)
					if took := time.Since(start); i%7 == 0 {
						times = append(times, took)
					}
					check(b, err)
				}
			}
			b.ReportMetric(quantile(times, 0.99), "p99-ns")
			b.ReportMetric(float64(c.Stats().L2Hits), "reads-from-redis")
		})
	}
}
