package feature

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/tier"
	"github.com/hotset-cache/hotset/internal/wire"
)

// Counters are 64-bit integers in Redis strings: stocks, quotas and tallies.
// Their TTL is exact, and only Set moves a deadline.
type Counters[K Key] struct{ store[K, int64] }

// NewCounters returns Counters, which must be closed. ctx bounds only this call.
func NewCounters[K Key](ctx context.Context, o Options) (*Counters[K], error) {
	if o.Jitter != 0 && o.Jitter != NoJitter {
		return nil, errors.New("feature: Jitter does not apply to Counters, whose TTL is exact")
	}
	o.Jitter = NoJitter
	c := new(Counters[K])
	if err := c.open(ctx, configFor[K](o, counterSource{})); err != nil {
		return nil, err
	}
	return c, nil
}

type counterSource struct{}

func (counterSource) Ask(call *wire.Call, key string) {
	call.Values = append(call.Values, wire.Value{Key: key})
}

func (counterSource) Answer(_ []redis.Cmder, values []wire.Value) tier.Reply[int64] {
	v := &values[0]
	if v.Err != nil {
		return failed[int64](v.Err)
	}
	if !v.Found {
		return tier.Reply[int64]{State: tier.Missing}
	}
	n, err := parseInt(v.Data, 64)
	if err != nil {
		return failed[int64](errNoInteger)
	}
	return tier.Reply[int64]{State: tier.Found, Value: n, Size: len(v.Data), TTL: v.TTL}
}

// Get returns key's count from L1 or Redis, or ErrNotFound. It is for display:
// only Take can tell whether enough is left.
func (c *Counters[K]) Get(ctx context.Context, key K) (int64, error) { return c.tier.Get(ctx, key) }

// GetMany is Get for any number of keys. It leaves absent keys out, and returns
// what it got even beside an error.
func (c *Counters[K]) GetMany(ctx context.Context, keys []K) (map[K]int64, error) {
	return c.getMany(ctx, keys)
}

// Read is Get for Fetch.
func (c *Counters[K]) Read(key K) *Read[int64] { return c.read(key) }

// ReadMany is GetMany for Fetch.
func (c *Counters[K]) ReadMany(keys []K) *Read[map[K]int64] { return c.readMany(keys) }

// Set stores n under key for TTL.
func (c *Counters[K]) Set(ctx context.Context, key K, n int64) error {
	return c.SetWithTTL(ctx, key, n, c.tier.TTLFor(key, n))
}

// SetWithTTL is Set with a ttl of its own, which must be positive or Forever.
func (c *Counters[K]) SetWithTTL(ctx context.Context, key K, n int64, ttl time.Duration) error {
	if err := checkTTL(ttl); err != nil {
		return err
	}
	args := []any{"set", c.tier.Key(key), n, "px", tier.Millis(ttl)}
	if ttl == Forever {
		args = args[:3]
	}
	return c.tier.Write(ctx, []K{key}, redis.NewStatusCmd(ctx, args...))
}

// by, low, high, [ms]: takes a step. Without ms it answers nil for a missing key.
var counterStep = wire.NewScript(luaInteger + `
local v, ms = redis.call('GET', KEYS[1]), ARGV[4]
if not v and not ms then return false end
if not v then
  redis.call('SET', KEYS[1], ARGV[1])` + luaExpire + `  return '0'
end
local n = integer(v)
if not n or less(n, ARGV[2]) or less(ARGV[3], n) then return n or '' end
if n ~= v then redis.call('SET', KEYS[1], n, 'KEEPTTL') end
redis.call('INCRBY', KEYS[1], ARGV[1])
return n`)

// Add adds n, which may be negative, and returns the new count. A missing key
// starts from 0 and gets TTL; any other keeps its deadline.
func (c *Counters[K]) Add(ctx context.Context, key K, n int64) (int64, error) {
	s := stepWithin(n, math.MinInt64, math.MaxInt64)
	return c.step(ctx, key, s, counterStep.Cmd(1, c.tier.Key(key), s.by, s.low, s.high, c.ttl(key)), ErrOverflow)
}

// Take deducts n, which must be positive, if key holds at least that much, and
// returns what is left. Otherwise it changes nothing, and returns ErrNotFound
// for a missing key, or what there is and ErrInsufficient.
//
// After ErrOutcomeUnknown the units may have been taken: calling Take again
// could take them twice.
func (c *Counters[K]) Take(ctx context.Context, key K, n int64) (left int64, err error) {
	if n <= 0 {
		return 0, fmt.Errorf("feature: Take of %d, want a positive amount", n)
	}
	s := stepWithin(-n, 0, math.MaxInt64)
	return c.step(ctx, key, s, counterStep.Cmd(1, c.tier.Key(key), s.by, s.low, s.high), ErrInsufficient)
}

func (c *Counters[K]) step(ctx context.Context, key K, s step, cmd *redis.Cmd, declined error) (int64, error) {
	if err := c.change(ctx, key, cmd); err != nil {
		return 0, err
	}
	was, found := cmd.Val().(string)
	if !found {
		return 0, ErrNotFound
	}
	n, err := s.outcome(was, declined)
	if err != nil {
		err = tier.KeyError(c.tier.Key(key), err)
	}
	return n, err
}
