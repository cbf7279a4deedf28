package feature_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/feature"
)

type (
	rankings = *feature.Rankings[int, string]
	sets     = *feature.Sets[int, string]
	counters = *feature.Counters[int]
)

var items = func() (all []string) {
	for n := range 50_000 {
		all = append(all, "item"+strconv.Itoa(n))
	}
	return all
}()

func anyOf(n int) string { return items[rand.IntN(n)] }

func rankingContest(s site, size int, o feature.RankingOptions) contest[rankings] {
	o.Name, o.Redis, o.TTL, o.Logger = "r", s.Client, ttl, quiet
	entries := make([]redis.Z, size)
	for n := range entries {
		entries[n] = redis.Z{Member: items[n], Score: float64(n)}
	}
	return contest[rankings]{
		site: s, keys: max(1, few*100/max(size, 100)),
		fill: func(b *testing.B, keys int) {
			s.fill(b, "r", keys, func(pipe redis.Pipeliner, key string) { pipe.ZAdd(ctx, key, entries...) })
		},
		open: func() (rankings, error) { return feature.NewRankings[int, string](ctx, o) },
	}
}

// BenchmarkRankings times short lists of recent items, and a board of 20,000.
func BenchmarkRankings(b *testing.B) {
	s := start(b)
	top := func(r rankings, i int) error { return errOf(r.Top(ctx, i, 10)) }
	plainTop := func(i int) error { return s.ZRevRangeWithScores(ctx, key("r", i), 0, 9).Err() }
	increment := func(r rankings, i int) error { return errOf(r.Increment(ctx, i, anyOf(20_000), 1)) }
	plainIncrement := func(i int) error {
		return s.expiring(key("r", i), func(pipe redis.Pipeliner) { pipe.ZIncrBy(ctx, key("r", i), 1, anyOf(20_000)) })
	}
	rank := func(r rankings, i int) error {
		_, _, err := r.Rank(ctx, i, anyOf(20_000))
		return err
	}
	plainRank := func(i int) error {
		pipe, member := s.Pipeline(), anyOf(20_000)
		pipe.ZRevRank(ctx, key("r", i), member)
		pipe.ZScore(ctx, key("r", i), member)
		return errOf(pipe.Exec(ctx))
	}

	c := rankingContest(s, 30, feature.RankingOptions{Keep: 30})
	c.run(b, "top-10", top, plainTop, warm, coldCrowd, coldLone)
	c.run(b, "score", func(r rankings, i int) error { return errOf(r.Score(ctx, i, anyOf(30))) },
		func(i int) error { return s.ZScore(ctx, key("r", i), anyOf(30)).Err() }, warm, coldCrowd, coldLone)
	c.run(b, "len", func(r rankings, i int) error { return errOf(r.Len(ctx, i)) },
		func(i int) error { return s.ZCard(ctx, key("r", i)).Err() }, warm)
	c.run(b, "add-keep", func(r rankings, i int) error { return r.Add(ctx, i, anyOf(1000), float64(time.Now().UnixMilli())) },
		func(i int) error {
			return s.expiring(key("r", i), func(pipe redis.Pipeliner) {
				pipe.ZAdd(ctx, key("r", i), redis.Z{Member: anyOf(1000), Score: float64(time.Now().UnixMilli())})
				pipe.ZRemRangeByRank(ctx, key("r", i), 0, -31)
			})
		}, lone, crowded)
	c.run(b, "remove", func(r rankings, i int) error { return r.Remove(ctx, i, anyOf(30)) },
		func(i int) error { return s.ZRem(ctx, key("r", i), anyOf(30)).Err() }, crowded)

	c = rankingContest(s, 20_000, feature.RankingOptions{})
	c.run(b, "big-increment", increment, plainIncrement, lone, crowded)
	c.run(b, "big-rank", rank, plainRank, lone, crowded)
	c.run(b, "big-increment-and-rank", both(increment, rank), bothPlain(plainIncrement, plainRank), lone, crowded)
	c.run(b, "big-increment-and-top", both(increment, top), bothPlain(plainIncrement, plainTop), lone, crowded)
	c.run(b, "big-range-100", func(r rankings, i int) error { return errOf(r.Range(ctx, i, 0, 5000, 100)) },
		func(i int) error {
			return s.ZRevRangeByScoreWithScores(ctx, key("r", i), &redis.ZRangeBy{Min: "0", Max: "5000", Count: 100}).Err()
		}, lone)
	rankingContest(s, 20_000, feature.RankingOptions{RefreshEvery: 100 * time.Millisecond}).run(b,
		"big-increment-and-paced-top", both(increment, top), bothPlain(plainIncrement, plainTop), crowded)
}

func both[T any](first, second func(T, int) error) func(T, int) error {
	return func(t T, i int) error { return errors.Join(first(t, i), second(t, i)) }
}

func bothPlain(first, second op) op {
	return func(i int) error { return errors.Join(first(i), second(i)) }
}

func setContest(s site, size int) contest[sets] {
	return contest[sets]{
		site: s, keys: max(2, few*100/max(size, 100)),
		fill: func(b *testing.B, keys int) {
			s.fill(b, "s", keys, func(pipe redis.Pipeliner, key string) { pipe.SAdd(ctx, key, items[:size]) })
		},
		open: func() (sets, error) { return feature.NewSets[int, string](ctx, s.options("s")) },
	}
}

// BenchmarkSets times sets of 10, 3,000 and 20,000 members.
func BenchmarkSets(b *testing.B) {
	s := start(b)
	contains := func(t sets, i int) error { return errOf(t.Contains(ctx, i, anyOf(30_000))) }
	plainContains := func(i int) error { return s.SIsMember(ctx, key("s", i), anyOf(30_000)).Err() }
	add := func(t sets, i int) error { return t.Add(ctx, i, anyOf(10)) }
	plainAdd := func(i int) error {
		return s.expiring(key("s", i), func(pipe redis.Pipeliner) { pipe.SAdd(ctx, key("s", i), anyOf(10)) })
	}
	intersection := func(t sets, _ int) error { return errOf(t.Intersection(ctx, 0, 1)) }
	plainIntersection := func(int) error { return s.SInter(ctx, key("s", 0), key("s", 1)).Err() }

	c := setContest(s, 10)
	c.run(b, "contains", contains, plainContains, warm, coldCrowd, coldLone)
	c.run(b, "members", func(t sets, i int) error { return errOf(t.Members(ctx, i)) },
		func(i int) error { return s.SMembers(ctx, key("s", i)).Err() }, warm, coldCrowd)
	c.run(b, "add", add, plainAdd, lone, crowded)
	c.run(b, "remove", func(t sets, i int) error { return t.Remove(ctx, i, anyOf(10)) },
		func(i int) error { return s.SRem(ctx, key("s", i), anyOf(10)).Err() }, crowded)
	c.run(b, "intersection", intersection, plainIntersection, warm)
	c.run(b, "union", func(t sets, _ int) error { return errOf(t.Union(ctx, 0, 1)) },
		func(int) error { return s.SUnion(ctx, key("s", 0), key("s", 1)).Err() }, warm)

	c = setContest(s, 3000)
	c.run(b, "3000-contains", contains, plainContains, warm)
	c.run(b, "3000-add-and-contains", both(add, contains), bothPlain(plainAdd, plainContains), lone, crowded)
	c.run(b, "3000-intersection", intersection, plainIntersection, warm)

	c = setContest(s, 20_000)
	c.run(b, "big-contains", contains, plainContains, lone, crowded)
	c.run(b, "big-filter-100", func(t sets, i int) error { return errOf(t.Filter(ctx, i, items[19_950:20_050])) },
		func(i int) error { return s.SMIsMember(ctx, key("s", i), items[19_950:20_050]).Err() }, lone)
	bigWalks(b, s)
}

func bigWalks(b *testing.B, s site) {
	c := setContest(s, 20_000)
	c.run(b, "big-walk", func(t sets, i int) (err error) {
		for _, err = range t.All(ctx, i) {
		}
		return err
	}, func(i int) error {
		it := s.SScan(ctx, key("s", i), 0, "", 200).Iterator()
		for range it.Vals(ctx) {
		}
		return it.Err()
	}, slow)
	c.run(b, "big-intersection", func(t sets, _ int) error { return errOf(t.Intersection(ctx, 0, 1)) },
		func(int) error {
			common, err := s.SInter(ctx, key("s", 0), key("s", 1)).Result()
			slices.Sort(common)
			return err
		}, slow)
}

func counterContest(s site) contest[counters] {
	return contest[counters]{
		site: s,
		fill: func(b *testing.B, keys int) {
			s.fill(b, "c", keys, func(pipe redis.Pipeliner, key string) { pipe.Set(ctx, key, 1_000_000_000, 0) })
		},
		open: func() (counters, error) { return feature.NewCounters[int](ctx, s.options("c")) },
	}
}

// plainTake is the usual script, which is exact only up to 2^53.
var plainTake = redis.NewScript(`local n = tonumber(redis.call('GET', KEYS[1]))
if not n or n < tonumber(ARGV[1]) then return -1 end
return redis.call('DECRBY', KEYS[1], ARGV[1])`)

func BenchmarkCounters(b *testing.B) {
	s := start(b)
	c := counterContest(s)
	c.run(b, "get", func(t counters, i int) error { return errOf(t.Get(ctx, i)) },
		func(i int) error { return errOf(s.Get(ctx, key("c", i)).Int64()) }, warm, coldCrowd, coldLone)
	c.run(b, "set", func(t counters, i int) error { return t.Set(ctx, i, 5) },
		func(i int) error { return s.Set(ctx, key("c", i), 5, ttl).Err() }, lone, crowded)
	c.run(b, "add", func(t counters, i int) error { return errOf(t.Add(ctx, i, 1)) },
		func(i int) error {
			return s.expiring(key("c", i), func(pipe redis.Pipeliner) { pipe.Incr(ctx, key("c", i)) })
		}, lone, crowded)
	c.run(b, "take", func(t counters, i int) error { return errOf(t.Take(ctx, i, 1)) },
		func(i int) error { return plainTake.Run(ctx, s, []string{key("c", i)}, 1).Err() }, lone, crowded)
}

// A service has one of each type.
type service struct {
	p profiles
	r rankings
	s sets
	c counters
}

func (v service) Close() error {
	return errors.Join(v.p.Close(), v.r.Close(), v.s.Close(), v.c.Close())
}

// BenchmarkFetch reads a profile, a top 10, a membership and a counter, beside one go-redis pipeline.
func BenchmarkFetch(b *testing.B) {
	s := start(b)
	p, r := profileContest(s, feature.ProfileOptions[int, profile]{}), rankingContest(s, 30, feature.RankingOptions{})
	t, c := setContest(s, 10), counterContest(s)
	contest[service]{
		site: s,
		fill: func(b *testing.B, keys int) {
			for _, fill := range []func(*testing.B, int){p.fill, r.fill, t.fill, c.fill} {
				fill(b, keys)
			}
		},
		open: func() (v service, _ error) {
			var errs [4]error
			v.p, errs[0] = p.open()
			v.r, errs[1] = r.open()
			v.s, errs[2] = t.open()
			v.c, errs[3] = c.open()
			return v, errors.Join(errs[:]...)
		},
	}.run(b, "four-types", func(v service, i int) error {
		return feature.Fetch(ctx, v.p.Read(i), v.r.ReadTop(i, 10), v.s.ReadContains(i, "item1"), v.c.Read(i))
	}, func(i int) error {
		pipe := s.Pipeline()
		fields := pipe.HGetAll(ctx, key("p", i))
		pipe.ZRevRangeWithScores(ctx, key("r", i), 0, 9)
		pipe.SIsMember(ctx, key("s", i), "item1")
		pipe.Get(ctx, key("c", i))
		return errors.Join(errOf(pipe.Exec(ctx)), fields.Scan(new(profile)))
	}, warm, coldCrowd, coldLone)
}
