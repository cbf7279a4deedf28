package feature

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/tier"
	"github.com/hotset-cache/hotset/internal/wire"
)

// Rankings are Redis sorted sets with members of type M: leaderboards, or
// recent items with times as scores. The highest score comes first, and equal
// scores are in descending order of their members' text. A missing key is an empty ranking.
type Rankings[K, M Key] struct {
	collection[K, M]
	keep  int
	paced bool // RefreshEvery is set
}

// An Entry is a member of a ranking and its score.
type Entry[M Key] struct {
	Member M
	Score  float64
}

// firstDepth is the depth of views until some caller wants more.
const firstDepth = 10

// NewRankings returns Rankings, which must be closed. ctx bounds only this call.
func NewRankings[K, M Key](ctx context.Context, o RankingOptions) (*Rankings[K, M], error) {
	r := &Rankings[K, M]{keep: o.Keep, paced: o.RefreshEvery != 0}
	cfg := configFor[K](o.common(), rankingSource[K, M]{r})
	switch {
	case o.Keep < 0:
		return nil, fmt.Errorf("feature: Keep is %d, want 0 or more", o.Keep)
	case !r.paced:
	case o.RefreshEvery < time.Millisecond || o.RefreshEvery > 24*time.Hour:
		return nil, fmt.Errorf("feature: RefreshEvery is %v, want 1ms to 24h", o.RefreshEvery)
	case o.MaxLag != 0:
		return nil, errors.New("feature: RefreshEvery replaces MaxLag; set one of them")
	default:
		cfg.Sync, cfg.MaxLag, cfg.NotFoundTTL = SyncExpiry, o.RefreshEvery, o.RefreshEvery
	}
	if err := r.open(ctx, cfg, firstDepth); err != nil {
		return nil, err
	}
	return r, nil
}

type rankingSource[K, M Key] struct{ *Rankings[K, M] }

// Ask reads one entry more than is wanted: a shorter reply proves that it is
// whole, which a ZCARD from another moment cannot.
func (s rankingSource[K, M]) Ask(call *wire.Call, redisKey string) {
	var key any = redisKey
	call.Cmds = append(askTexts(call.Cmds, s.cluster, "zrevrange", key, 0, s.depthOf(redisKey), "withscores"),
		redis.NewIntCmd(background, "zcard", key))
}

func (rankingSource[K, M]) Answer(cmds []redis.Cmder, _ []wire.Value) tier.Reply[*view[M]] {
	depth := cmds[0].Args()[3].(int)
	top, pttl, err := takeList(cmds)
	size, sizeErr := cmds[2].(*redis.IntCmd).Result()
	if err = cmp.Or(err, sizeErr); err != nil {
		return failed[*view[M]](err)
	}
	n := len(top) / 2
	v := &view[M]{Members: make([]M, n), Scores: make([]float64, n), size: n, whole: n <= depth}
	for i := 0; i < n && err == nil; i++ {
		if v.Members[i], err = parseMember[M](top[2*i]); err == nil {
			v.Scores[i], err = strconv.ParseFloat(top[2*i+1], 64)
		}
	}
	if err != nil {
		return failed[*view[M]](err)
	}
	if !v.whole {
		v.size = max(n, int(size))
	}
	return v.reply(pttl)
}

// luaKeep ends a write whose first arguments are ms and Keep. It trims at most
// 1,000 members more than were written, so that it never blocks the server.
const luaKeep = `
local ms, keep, size = ARGV[1], tonumber(ARGV[2]), redis.call('ZCARD', KEYS[1])
if keep > 0 and size > keep then
  size = size - redis.call('ZREMRANGEBYRANK', KEYS[1], 0, math.min(size - keep, 1000 + #ARGV) - 1)
end` + luaExpire

var (
	// ms, keep, scores and members
	rankingAdd = wire.NewScript(`
for i = 3, #ARGV, 400 do redis.call('ZADD', KEYS[1], unpack(ARGV, i, math.min(i + 399, #ARGV))) end` + luaKeep + `return size`)

	// ms, keep, by, member
	rankingIncrement = wire.NewScript(`
local score = redis.call('ZINCRBY', KEYS[1], ARGV[3], ARGV[4])` + luaKeep + `return {score, size}`)
)

// Add gives member a score, and renews key's TTL in the same atomic step.
func (r *Rankings[K, M]) Add(ctx context.Context, key K, member M, score float64) error {
	return r.AddMany(ctx, key, []Entry[M]{{member, score}})
}

// AddMany is Add for any number of entries, atomic for each MaxElements of
// them. A member should be listed once.
func (r *Rankings[K, M]) AddMany(ctx context.Context, key K, entries []Entry[M]) error {
	var cmds []redis.Cmder
	for chunk := range slices.Chunk(entries, r.tier.Wire().MaxElements()) {
		args := append(make([]any, 0, 6+2*len(chunk)), "evalsha", rankingAdd.SHA(), 1, r.tier.Key(key), r.ttl(key), r.keep)
		for _, e := range chunk {
			if err := e.check(); err != nil {
				return err
			}
			args = append(args, e.Score, memberText(e.Member))
		}
		cmds = append(cmds, intCmd(args))
	}
	err := r.write(ctx, key, cmds...)
	if err == nil && len(cmds) > 0 {
		r.grew(key, cmds[len(cmds)-1].(*redis.IntCmd).Val())
	}
	return err
}

func (e Entry[M]) check() error {
	if math.IsNaN(e.Score) {
		return errors.New("feature: a score is NaN")
	}
	return checkMember(e.Member)
}

// Increment adds by to member's score, which starts from 0, renews key's TTL,
// and returns the new score. It is never applied twice.
func (r *Rankings[K, M]) Increment(ctx context.Context, key K, member M, by float64) (float64, error) {
	if err := (Entry[M]{member, by}).check(); err != nil {
		return 0, err
	}
	cmd := listCmd(rankingIncrement, r.tier.Key(key), r.ttl(key), r.keep, by, memberText(member))
	if err := r.write(ctx, key, cmd); err != nil {
		return 0, err
	}
	size, _ := strconv.ParseInt(cmd.Val()[1], 10, 64)
	r.grew(key, size)
	return strconv.ParseFloat(cmd.Val()[0], 64)
}

// Remove takes members out. The key keeps its deadline.
func (r *Rankings[K, M]) Remove(ctx context.Context, key K, members ...M) error {
	return r.write(ctx, key, r.commands(members, intCmd, "zrem", r.tier.Key(key))...)
}

func (r *Rankings[K, M]) write(ctx context.Context, key K, cmds ...redis.Cmder) error {
	if r.paced { // the view stays, or an instance that writes constantly would refresh constantly
		return blame(r.tier.Key(key), r.tier.WriteAround(ctx, nil, cmds...))
	}
	return r.change(ctx, key, cmds...)
}
