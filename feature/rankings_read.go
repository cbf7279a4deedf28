package feature

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sort"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/tier"
	"github.com/hotset-cache/hotset/internal/wire"
)

// Top returns the n entries with the highest scores, or all if there are fewer.
// Up to 5,000 come from L1; more are read in pages, as by Range.
func (r *Rankings[K, M]) Top(ctx context.Context, key K, n int) ([]Entry[M], error) {
	if n < 0 {
		return nil, fmt.Errorf("feature: Top of %d entries", n)
	}
	v, err := r.first(ctx, key, n)
	switch {
	case err != nil:
		return nil, err
	case v.covers(n):
		return entriesOf(v, 0, n), nil
	default:
		return r.askRange(ctx, key, math.Inf(-1), math.Inf(1), n)
	}
}

// ReadTop is Top for Fetch.
func (r *Rankings[K, M]) ReadTop(key K, n int) *Read[[]Entry[M]] {
	r.expect(n)
	return readView(&r.collection, key, func(v *view[M]) bool { return n >= 0 && v.covers(n) },
		func(v *view[M]) ([]Entry[M], error) { return entriesOf(v, 0, n), nil },
		func(ctx context.Context) ([]Entry[M], error) { return r.Top(ctx, key, n) })
}

// entriesOf returns up to n entries of v, starting at a rank.
func entriesOf[M Key](v *view[M], from, n int) []Entry[M] {
	entries := make([]Entry[M], min(n, len(v.Members)-from))
	for i := range entries {
		entries[i] = Entry[M]{v.Members[from+i], v.Scores[from+i]}
	}
	return entries
}

// current is about, except that with RefreshEvery no view is current enough.
func (r *Rankings[K, M]) current(ctx context.Context, key K, tells func(*view[M]) bool) (*view[M], error) {
	if r.paced {
		return nil, nil
	}
	return r.about(ctx, key, tells)
}

func (v *view[M]) knows(member M) bool { return v.whole || v.find(member) >= 0 }

func (v *view[M]) rank(member M) (int, float64, error) {
	i := v.find(member)
	if i < 0 {
		return 0, 0, ErrNotFound
	}
	return i, v.Scores[i], nil
}

// Rank returns how many entries come before member, and its score, or ErrNotFound.
func (r *Rankings[K, M]) Rank(ctx context.Context, key K, member M) (rank int, score float64, err error) {
	return r.look(ctx, key, member, true)
}

// Score returns member's score, or ErrNotFound.
func (r *Rankings[K, M]) Score(ctx context.Context, key K, member M) (float64, error) {
	_, score, err := r.look(ctx, key, member, false)
	return score, err
}

// ReadScore is Score for Fetch.
func (r *Rankings[K, M]) ReadScore(key K, member M) *Read[float64] {
	var tells func(*view[M]) bool
	if !r.paced {
		tells = func(v *view[M]) bool { return v.knows(member) }
	}
	return readView(&r.collection, key, tells,
		func(v *view[M]) (float64, error) {
			_, score, err := v.rank(member)
			return score, err
		},
		func(ctx context.Context) (float64, error) { return r.Score(ctx, key, member) })
}

func (r *Rankings[K, M]) look(ctx context.Context, key K, member M, ranked bool) (int, float64, error) {
	v, err := r.current(ctx, key, func(v *view[M]) bool { return v.knows(member) })
	if err != nil {
		return 0, 0, err
	}
	if v != nil {
		return v.rank(member)
	}
	var redisKey, text any = r.tier.Key(key), memberText(member)
	score := redis.NewFloatCmd(ctx, "zscore", redisKey, text)
	cmds := []redis.Cmder{score, nil}[:1]
	if ranked {
		cmds = append(cmds, redis.NewIntCmd(ctx, "zrevrank", redisKey, text))
	}
	switch err := r.ask(ctx, key, cmds...); {
	case err != nil:
		return 0, 0, err
	case firstError(cmds) != nil: // redis.Nil
		return 0, 0, ErrNotFound
	case ranked:
		return int(cmds[1].(*redis.IntCmd).Val()), score.Val(), nil
	default:
		return 0, score.Val(), nil
	}
}

// Range returns the first limit entries with scores from high down to low, both
// included. Over MaxElements of them are read in pages, and a member whose
// score changes meanwhile may be missed, or may shift one of an equal score.
func (r *Rankings[K, M]) Range(ctx context.Context, key K, low, high float64, limit int) ([]Entry[M], error) {
	switch {
	case math.IsNaN(low) || math.IsNaN(high):
		return nil, errors.New("feature: a bound of Range is NaN")
	case limit <= 0:
		return nil, fmt.Errorf("feature: Range with a limit of %d, want a positive one", limit)
	}
	v, err := r.current(ctx, key, func(v *view[M]) bool {
		from, to := v.between(low, high)
		return v.whole || to < len(v.Scores) || to-from >= limit
	})
	if err != nil {
		return nil, err
	}
	if v == nil {
		return r.askRange(ctx, key, low, high, limit)
	}
	from, to := v.between(low, high)
	return entriesOf(v, from, min(to-from, limit)), nil
}

// between returns the ranks at which the scores from high down to low start and end.
func (v *view[M]) between(low, high float64) (from, to int) {
	from = sort.Search(len(v.Scores), func(i int) bool { return v.Scores[i] <= high })
	return from, max(from, sort.Search(len(v.Scores), func(i int) bool { return v.Scores[i] < low }))
}

// high, skip, n: the n entries that follow the first skip with a score of high
// or less. LIMIT's offset would take time in proportion to skip.
var rankingPage = wire.NewScript(`
local from = redis.call('ZCOUNT', KEYS[1], '(' .. ARGV[1], '+inf') + ARGV[2]
return redis.call('ZREVRANGE', KEYS[1], from, from + ARGV[3] - 1, 'WITHSCORES')`)

func (r *Rankings[K, M]) askRange(ctx context.Context, key K, low, high float64, limit int) ([]Entry[M], error) {
	redisKey, entries := r.tier.Key(key), []Entry[M]{}
	var seen map[M]bool // a member whose score falls would come again
	for ties := 0; len(entries) < limit; {
		n := min(limit-len(entries), r.tier.Wire().MaxElements())
		cmd := redis.NewZSliceCmd(ctx, "zrevrangebyscore", redisKey, floatText(high), floatText(low), "withscores", "limit", 0, n)
		if ties > 0 {
			cmd = redis.NewZSliceCmd(ctx, "evalsha", rankingPage.SHA(), 1, redisKey, floatText(high), ties, n)
		}
		if err := r.ask(ctx, key, cmd); err != nil {
			return nil, err
		}
		if seen == nil && len(cmd.Val()) == n && n < limit {
			seen = map[M]bool{}
		}
		for _, z := range cmd.Val() {
			if z.Score < low {
				return entries, nil
			}
			member, err := parseMember[M](z.Member.(string))
			if err != nil {
				return nil, tier.KeyError(redisKey, err)
			}
			if z.Score != high {
				high, ties = z.Score, 0
			}
			if ties++; !seen[member] {
				entries = append(entries, Entry[M]{member, z.Score})
			}
			if seen != nil {
				seen[member] = true
			}
		}
		if len(cmd.Val()) < n {
			break
		}
	}
	return entries, nil
}

func floatText(score float64) string {
	switch {
	case math.IsInf(score, 1):
		return "+inf"
	case math.IsInf(score, -1):
		return "-inf"
	}
	return strconv.FormatFloat(score, 'g', -1, 64)
}
