package tiered_test

import (
	"context"
	"errors"
	"strconv"
	"testing"

	gocache "github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/hotset-cache/hotset/tiered"
)

type textCache = tiered.Cache[string, string]

func errOf[T any](_ T, err error) error { return err }

// BenchmarkOperation times the other calls on one key beside the plain Redis way.
func BenchmarkOperation(b *testing.B) {
	s, value, ctx := standalone(b), text(100), background
	for _, op := range []struct {
		title  string
		absent bool // the keys do not exist yet
		hotset func(*textCache, string) error
		plain  func(redis.UniversalClient, string) error
	}{
		{
			"Delete", false,
			func(c *textCache, k string) error { return c.Delete(ctx, k) },
			func(r redis.UniversalClient, k string) error { return r.Unlink(ctx, k).Err() },
		},
		{
			"TTL", false,
			func(c *textCache, k string) error { return errOf(c.TTL(ctx, k)) },
			func(r redis.UniversalClient, k string) error { return r.PTTL(ctx, k).Err() },
		},
		{
			"Expire", false,
			func(c *textCache, k string) error { return errOf(c.Expire(ctx, k, ttl)) },
			func(r redis.UniversalClient, k string) error { return r.PExpire(ctx, k, ttl).Err() },
		},
		{
			"SetIfAbsent", true,
			func(c *textCache, k string) error { return errOf(c.SetIfAbsent(ctx, k, value)) },
			func(r redis.UniversalClient, k string) error { return r.SetNX(ctx, k, value, ttl).Err() },
		},
		{
			"GetAndDelete", false,
			func(c *textCache, k string) error { return errOf(c.GetAndDelete(ctx, k)) },
			func(r redis.UniversalClient, k string) error { return r.GetDel(ctx, k).Err() },
		},
		{
			"Update", false,
			func(c *textCache, k string) error {
				return errOf(c.Update(ctx, k, func(old string, _ bool) (string, error) { return old + "x", nil }))
			},
			func(r redis.UniversalClient, k string) error {
				return r.Watch(ctx, func(tx *redis.Tx) error {
					old, err := tx.Get(ctx, k).Result()
					return errors.Join(err, errOf(tx.TxPipelined(ctx, func(p redis.Pipeliner) error {
						return p.Set(ctx, k, old+"x", redis.KeepTTL).Err()
					})))
				}, k)
			},
		},
	} {
		for _, goroutines := range []int{1, 64} {
			run := func(contender string, open func(*testing.B) func(key) error) {
				b.Run(op.title+"-"+strconv.Itoa(goroutines)+"/"+contender, func(b *testing.B) {
					keys := populate(b, s, b.N+goroutines, value)
					if op.absent {
						populate(b, s, 0, value)
					}
					each(b, goroutines, keys, open(b))
				})
			}
			run("hotset", func(b *testing.B) func(key) error {
				c := openHotset(b, s, textOptions{})
				return func(k key) error { return op.hotset(c, k.short) }
			})
			run("go-redis", func(b *testing.B) func(key) error {
				rdb := s.goRedis(b)
				return func(k key) error { return op.plain(rdb, k.full) }
			})
		}
	}
}

// each times op on b.N of keys, after the rest have opened the connections.
func each(b *testing.B, goroutines int, keys []key, op func(key) error) {
	parallel(b, goroutines, len(keys)-b.N, func(i int) error { return op(keys[b.N+i]) })
	spread(b, goroutines, func(i int) error { return op(keys[i]) })
}

// BenchmarkLoad reads keys that Redis lacks, from an origin that takes no time.
// go-redis/cache takes no lease, so each instance may load, and store an old value.
func BenchmarkLoad(b *testing.B) {
	s, value := standalone(b), text(100)
	for _, goroutines := range []int{1, 64} {
		b.Run(strconv.Itoa(goroutines)+"-goroutines/hotset", func(b *testing.B) {
			populate(b, s, 0, value)
			c := openHotset(b, s, textOptions{Load: func(context.Context, string) (string, error) { return value, nil }})
			each(b, goroutines, makeKeys(b.N+goroutines), func(k key) error { return errOf(c.Get(background, k.short)) })
		})
		b.Run(strconv.Itoa(goroutines)+"-goroutines/go-redis-cache", func(b *testing.B) {
			populate(b, s, 0, value)
			c := gocache.New(&gocache.Options{Redis: s.goRedis(b), LocalCache: gocache.NewTinyLFU(200_000, ttl)})
			each(b, goroutines, makeKeys(b.N+goroutines), func(k key) error {
				var got string
				return c.Once(&gocache.Item{Key: k.full, Value: &got, TTL: ttl, Do: func(*gocache.Item) (any, error) { return value, nil }})
			})
		})
	}
}

// BenchmarkBatch works on the same 100 keys over and over, on one goroutine.
func BenchmarkBatch(b *testing.B) {
	s, value := standalone(b), text(100)
	var short, full []string
	values := map[string]string{}
	for _, k := range populate(b, s, 100, value) {
		short, full, values[k.short] = append(short, k.short), append(full, k.full), value
	}
	run := func(title string, open func(*testing.B) func() error) {
		b.Run(title, func(b *testing.B) {
			op := open(b)
			check(b, op())
			spread(b, 1, func(int) error { return op() })
		})
	}
	run("GetMany-hits/hotset", func(b *testing.B) func() error {
		c := openHotset(b, s, textOptions{})
		return func() error { return errOf(c.GetMany(background, short)) }
	})
	run("GetMany-hits/rueidis", func(b *testing.B) func() error {
		c := openRueidis(b, s)
		return func() error { return errOf(rueidis.MGetCache(c, background, ttl, full)) }
	})
	run("SetMany/hotset", func(b *testing.B) func() error {
		c := openHotset(b, s, textOptions{})
		return func() error { return c.SetMany(background, values) }
	})
	run("SetMany/go-redis", func(b *testing.B) func() error {
		rdb := s.goRedis(b)
		return func() error {
			pipe := rdb.Pipeline()
			for _, k := range full {
				pipe.Set(background, k, value, ttl)
			}
			return errOf(pipe.Exec(background))
		}
	})
}
