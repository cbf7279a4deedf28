package feature

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/tier"
	"github.com/hotset-cache/hotset/internal/wire"
)

// bigCollection is the most elements that are ever read in one reply.
const bigCollection = 5000

// background is the context of commands, which package wire ignores.
var background = context.Background()

// A store is what all four types have in common. V is what L1 holds for a key.
type store[K Key, V any] struct {
	tier *tier.Cache[K, V]
}

func (s *store[K, V]) open(ctx context.Context, cfg tier.Config[K, V]) (err error) {
	if s.tier, err = tier.New(ctx, cfg); err != nil {
		return fmt.Errorf("feature: %w", err)
	}
	return nil
}

// Delete removes keys from both tiers.
func (s *store[K, V]) Delete(ctx context.Context, keys ...K) error { return s.tier.Delete(ctx, keys) }

// DeletePrefix deletes every key that starts with prefix, which is plain text
// and may be empty. It walks all of Redis's keys at BulkRate.
func (s *store[K, V]) DeletePrefix(ctx context.Context, prefix string) error {
	return s.tier.DeletePrefix(ctx, prefix)
}

// Warm reads keys into L1 at BulkRate.
func (s *store[K, V]) Warm(ctx context.Context, keys []K) error { return s.tier.Warm(ctx, keys) }

// Stats returns a snapshot. It does not touch the network.
func (s *store[K, V]) Stats() Stats { return s.tier.Stats() }

// Close releases L1 and its link. Later calls return ErrClosed, except that
// Close may be repeated. The Redis client stays open.
func (s *store[K, V]) Close() error {
	s.tier.Close()
	return nil
}

// ttl returns a TTL for a write, as tier.Millis gives it.
func (s *store[K, V]) ttl(key K) int64 {
	var none V
	return tier.Millis(s.tier.TTLFor(key, none))
}

// change sends commands that change a part of key. L1 is not refilled, since
// such writes tend to come in runs.
func (s *store[K, V]) change(ctx context.Context, key K, cmds ...redis.Cmder) error {
	if err := s.tier.WriteAround(ctx, []K{key}, cmds...); err != nil {
		return blame(s.tier.Key(key), err)
	}
	return nil
}

// ask sends commands that read a part of key, past L1.
func (s *store[K, V]) ask(ctx context.Context, key K, cmds ...redis.Cmder) error {
	err := s.tier.Ask(ctx, []K{key}, &wire.Call{Cmds: cmds})
	s.tier.CountAsk(key, err)
	if err != nil {
		return blame(s.tier.Key(key), err)
	}
	return nil
}

func (s *store[K, V]) getMany(ctx context.Context, keys []K) (map[K]V, error) {
	values := make(map[K]V, len(keys))
	err := tier.Run(ctx, s.tier.Read(keys, func(k K, v V) { values[k] = v }))
	return values, err
}

func checkTTL(ttl time.Duration) error {
	if ttl <= 0 {
		return fmt.Errorf("feature: ttl is %v, want a positive duration or Forever", ttl)
	}
	return nil
}

// lifeOf turns what PTTL or HPTTL says of something that was just read into a
// Reply's TTL. What has vanished since has no time left.
func lifeOf(pttl int64) time.Duration {
	if pttl == -1 {
		return wire.NoTTL
	}
	return time.Duration(min(max(pttl, 0), math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
}

// sooner returns the shorter of two TTLs, of which a negative one is endless.
func sooner(a, b time.Duration) time.Duration {
	if a < 0 || b < 0 {
		return max(a, b)
	}
	return min(a, b)
}

func failed[V any](err error) tier.Reply[V] { return tier.Reply[V]{State: tier.Failed, Err: err} }

func firstError(cmds []redis.Cmder) error {
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil {
			return err
		}
	}
	return nil
}

// listCmd is Script.Cmd on one key, for a script that answers with a list.
func listCmd(script *wire.Script, key string, args ...any) *redis.StringSliceCmd {
	return redis.NewStringSliceCmd(background, append([]any{"evalsha", script.SHA(), 1, key}, args...)...)
}

// luaExpire gives the key the TTL in ms: a result of tier.Millis, or keepTTL.
const luaExpire = `
if ms == '-1' then redis.call('PERSIST', KEYS[1]) elseif ms ~= '-2' then redis.call('PEXPIRE', KEYS[1], ms) end
`

// keepTTL leaves a key's deadline as it is.
const keepTTL = -2
