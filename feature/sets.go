package feature

import (
	"context"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/tier"
	"github.com/hotset-cache/hotset/internal/wire"
)

// Sets are Redis sets with members of type M: tags and block lists. A missing
// key is an empty set. A set of up to 5,000 members is held in L1; a bigger one
// is asked by member or walked in pages.
type Sets[K, M Key] struct {
	collection[K, M]
	wide atomic.Bool // a set has had too many members to be read without the script
}

// NewSets returns Sets, which must be closed. ctx bounds only this call.
func NewSets[K, M Key](ctx context.Context, o Options) (*Sets[K, M], error) {
	s := new(Sets[K, M])
	s.wide.Store(o.Sync == SyncExpiry) // a disk-backed server reads a whole set to sample it
	if err := s.open(ctx, configFor[K](o, setSource[K, M]{s}), shallow); err != nil {
		return nil, err
	}
	return s, nil
}

var (
	// most: the members if there are no more than that, then their number and the TTL.
	setRead = wire.NewScript(`
local size = redis.call('SCARD', KEYS[1])
local all = size > 0 and size <= tonumber(ARGV[1]) and redis.call('SMEMBERS', KEYS[1]) or {}
all[#all + 1] = size
all[#all + 1] = redis.call('PTTL', KEYS[1])
return all`)

	// ms, members
	setAdd = wire.NewScript(`
local ms = ARGV[1]
for i = 2, #ARGV, 200 do redis.call('SADD', KEYS[1], unpack(ARGV, i, math.min(i + 199, #ARGV))) end` + luaExpire +
		`return redis.call('SCARD', KEYS[1])`)
)

type setSource[K, M Key] struct{ *Sets[K, M] }

// Ask prefers SRANDMEMBER, at a quarter of the script's cost to the server: a
// reply that is shorter than asked for is the whole set, and none is longer.
func (s setSource[K, M]) Ask(call *wire.Call, key string) {
	if s.wide.Load() {
		call.Cmds = append(call.Cmds, listCmd(setRead, key, s.depthOf(key)))
	} else {
		call.Cmds = askTexts(call.Cmds, s.cluster, "srandmember", key, shallow)
	}
}

func (s setSource[K, M]) Answer(cmds []redis.Cmder, _ []wire.Value) tier.Reply[*view[M]] {
	if scripted, ok := cmds[0].(*redis.StringSliceCmd); ok {
		all, err := scripted.Result()
		if err != nil {
			return failed[*view[M]](err)
		}
		n := len(all) - 2
		size, _ := strconv.Atoi(all[n])
		pttl, _ := strconv.ParseInt(all[n+1], 10, 64)
		return setReply[M](all[:n], size, pttl)
	}
	members, pttl, err := takeList(cmds)
	if err != nil {
		return failed[*view[M]](err)
	}
	if len(members) >= shallow {
		s.wide.Store(true)
		return tier.Reply[*view[M]]{State: tier.Again}
	}
	return setReply[M](members, len(members), pttl)
}

func setReply[M Key](texts []string, size int, pttl int64) tier.Reply[*view[M]] {
	members, err := parseMembers[M](texts)
	if err != nil {
		return failed[*view[M]](err)
	}
	slices.Sort(members)
	return (&view[M]{Members: members, size: size, whole: len(members) == size}).reply(pttl)
}

// Add puts members in, and renews key's TTL. It is atomic for each MaxElements of them.
func (s *Sets[K, M]) Add(ctx context.Context, key K, members ...M) error {
	for _, m := range members {
		if err := checkMember(m); err != nil {
			return err
		}
	}
	cmds := s.commands(members, intCmd, "evalsha", setAdd.SHA(), 1, s.tier.Key(key), s.ttl(key))
	err := s.change(ctx, key, cmds...)
	if err == nil && len(cmds) > 0 {
		s.grew(key, cmds[len(cmds)-1].(*redis.IntCmd).Val())
	}
	return err
}

// Remove takes members out. The key keeps its deadline.
func (s *Sets[K, M]) Remove(ctx context.Context, key K, members ...M) error {
	return s.change(ctx, key, s.commands(members, intCmd, "srem", s.tier.Key(key))...)
}

func (v *view[M]) isWhole() bool { return v.whole }

// Contains reports whether member is in the set.
func (s *Sets[K, M]) Contains(ctx context.Context, key K, member M) (bool, error) {
	v, err := s.about(ctx, key, (*view[M]).isWhole)
	if err != nil || v != nil {
		return err == nil && v.find(member) >= 0, err
	}
	cmd := redis.NewBoolCmd(ctx, "sismember", s.tier.Key(key), memberText(member))
	if err := s.ask(ctx, key, cmd); err != nil {
		return false, err
	}
	return cmd.Val(), nil
}

// ReadContains is Contains for Fetch.
func (s *Sets[K, M]) ReadContains(key K, member M) *Read[bool] {
	return readView(&s.collection, key, (*view[M]).isWhole,
		func(v *view[M]) (bool, error) { return v.find(member) >= 0, nil },
		func(ctx context.Context) (bool, error) { return s.Contains(ctx, key, member) })
}

// Filter returns those of candidates that are in the set, in their order.
func (s *Sets[K, M]) Filter(ctx context.Context, key K, candidates []M) ([]M, error) {
	v, err := s.about(ctx, key, (*view[M]).isWhole)
	switch {
	case err != nil:
		return nil, err
	case v != nil:
		return v.filter(candidates), nil
	}
	cmds := s.commands(candidates, func(args []any) redis.Cmder { return redis.NewBoolSliceCmd(ctx, args...) },
		"smismember", s.tier.Key(key))
	if err := s.ask(ctx, key, cmds...); err != nil {
		return nil, err
	}
	var in []M
	for _, cmd := range cmds {
		answers := cmd.(*redis.BoolSliceCmd).Val()
		for i, is := range answers {
			if is {
				in = append(in, candidates[i])
			}
		}
		candidates = candidates[len(answers):]
	}
	return in, nil
}

// ReadFilter is Filter for Fetch.
func (s *Sets[K, M]) ReadFilter(key K, candidates []M) *Read[[]M] {
	return readView(&s.collection, key, (*view[M]).isWhole,
		func(v *view[M]) ([]M, error) { return v.filter(candidates), nil },
		func(ctx context.Context) ([]M, error) { return s.Filter(ctx, key, candidates) })
}

func (v *view[M]) filter(candidates []M) (in []M) {
	for _, m := range candidates {
		if v.find(m) >= 0 {
			in = append(in, m)
		}
	}
	return in
}

// Members returns the members in ascending order. A set of over 5,000 gives
// ErrTooLarge: walk it with All.
func (s *Sets[K, M]) Members(ctx context.Context, key K) ([]M, error) {
	v, err := s.first(ctx, key, math.MaxInt)
	switch {
	case err != nil:
		return nil, err
	case v.whole:
		return slices.Clone(v.Members), nil
	case v.size > bigCollection:
		return nil, tier.KeyError(s.tier.Key(key),
			fmt.Errorf("%w to read whole (use All): it has %d members, over %d", ErrTooLarge, v.size, bigCollection))
	default: // another caller's shallow read took the place of the deep one
		return s.Union(ctx, key)
	}
}

// ReadMembers is Members for Fetch.
func (s *Sets[K, M]) ReadMembers(key K) *Read[[]M] {
	return readView(&s.collection, key, (*view[M]).isWhole,
		func(v *view[M]) ([]M, error) { return slices.Clone(v.Members), nil },
		func(ctx context.Context) ([]M, error) { return s.Members(ctx, key) })
}

// All walks a set of any size, and ends after an error. A big one is read in
// pages and in no order: a member that is added or removed meanwhile may be
// left out, and if the set shrinks, one may come twice.
func (s *Sets[K, M]) All(ctx context.Context, key K) iter.Seq2[M, error] {
	return func(yield func(M, error) bool) {
		for page, err := range s.pages(ctx, key, nil) {
			if err != nil {
				var none M
				yield(none, err)
				return
			}
			for _, m := range page {
				if !yield(m, nil) {
					return
				}
			}
		}
	}
}

// pages walks a set, of which v is a view or nil. Its pages must not be changed.
func (s *Sets[K, M]) pages(ctx context.Context, key K, v *view[M]) iter.Seq2[[]M, error] {
	return func(yield func([]M, error) bool) {
		var err error
		if v == nil || !v.whole && v.size <= bigCollection {
			v, err = s.first(ctx, key, math.MaxInt)
		}
		switch {
		case err != nil:
			yield(nil, err)
		case v.whole:
			yield(v.Members, nil)
		default:
			s.scan(ctx, key, yield)
		}
	}
}

func (s *Sets[K, M]) scan(ctx context.Context, key K, yield func([]M, error) bool) {
	redisKey := s.tier.Key(key)
	for cursor, more := uint64(0), true; more; more = cursor != 0 {
		cmd := redis.NewScanCmd(ctx, nil, "sscan", redisKey, cursor, "count", s.tier.Wire().MaxElements())
		if err := s.ask(ctx, key, cmd); err != nil {
			yield(nil, err)
			return
		}
		var texts []string
		texts, cursor = cmd.Val()
		page, err := parseMembers[M](texts)
		if err != nil {
			yield(nil, tier.KeyError(redisKey, err))
			return
		}
		if !yield(page, nil) {
			return
		}
	}
}
