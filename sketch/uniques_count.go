package sketch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

// errNoString reports a key that GET refuses.
var errNoString = errors.New("not a string")

// KEYS: sources, then a temporary key. A source that is missing although PFCOUNT
// has just seen it is on another server behind a proxy.
var uniteScript = wire.NewScript(`
local temp = table.remove(KEYS)
if redis.call('EXISTS', unpack(KEYS)) < #KEYS then return -1 end
for _, key in ipairs(KEYS) do redis.call('PFMERGE', temp, temp, key) end
redis.call('PEXPIRE', temp, 60000)
if ARGV[1] == 'more' then return 0 end
local n = redis.call('PFCOUNT', temp)
redis.call('UNLINK', temp)
return n`)

func (u *Uniques) count(ctx context.Context, keys []string) (uint64, error) {
	// The backlog is read first: what leaves it later is in Redis by then.
	var union *registers
	for _, key := range keys {
		u.backlog.visit(key, func(d *delta, _ bool) {
			if union == nil {
				union = new(registers)
			}
			d.mergeInto(union)
		})
	}
	if union == nil && len(keys) == 1 {
		counts, err := u.countEach(ctx, keys)
		if err == nil {
			return counts[0], nil
		}
		if !wire.Refused(err) { // otherwise the key's bytes tell what is wrong
			return 0, err
		}
	}
	if union == nil {
		union = new(registers)
	}
	// Uniting here works across slots and proxies, where PFCOUNT of several keys
	// fails or is silently wrong.
	err := u.fetchInto(ctx, union, keys)
	if errors.Is(err, errNoString) {
		return u.countOnServer(ctx, keys)
	}
	if err != nil {
		return 0, err
	}
	return union.count(), nil
}

func (u *Uniques) fetchInto(ctx context.Context, union *registers, keys []string) error {
	return u.readEach(ctx, keys, func(key string) redis.Cmder { return redis.NewStringCmd(ctx, "get", key) },
		func(cmd redis.Cmder) error {
			s, err := cmd.(*redis.StringCmd).Result()
			switch {
			case err == nil:
				return union.mergeString(s)
			case errors.Is(err, redis.Nil):
				return nil
			case wire.Refused(err) && strings.Contains(err.Error(), "WRONGTYPE"): // on Kvrocks it is no prefix
				return errNoString
			}
			return err
		})
}

func (u *Uniques) countEach(ctx context.Context, keys []string) (counts []uint64, err error) {
	err = u.readEach(ctx, keys, func(key string) redis.Cmder { return redis.NewIntCmd(ctx, "pfcount", key) },
		func(cmd redis.Cmder) error {
			n, err := cmd.(*redis.IntCmd).Uint64()
			counts = append(counts, n)
			return err
		})
	return counts, err
}

// readEach runs one command for each key, and gives them to take in order.
func (u *Uniques) readEach(ctx context.Context, keys []string, ask func(key string) redis.Cmder, take func(redis.Cmder) error) error {
	for part := range slices.Chunk(keys, commandsPerSend) {
		cmds := make([]redis.Cmder, len(part))
		for i, key := range part {
			cmds[i] = ask(u.prefix + key)
		}
		if err := u.redis.Read(ctx, cmds...); wire.Abandoned(err) {
			return err
		}
		for i, cmd := range cmds {
			if err := take(cmd); err != nil {
				return fmt.Errorf("sketch: counting %q: %w", u.prefix+part[i], err)
			}
		}
	}
	return nil
}

// countOnServer serves Kvrocks and miniredis, which do not hand out registers.
func (u *Uniques) countOnServer(ctx context.Context, keys []string) (uint64, error) {
	if err := u.flushFor(ctx, keys); err != nil {
		return 0, err
	}
	counts, err := u.countEach(ctx, keys)
	if err != nil {
		return 0, err
	}
	var sources []any
	for i, n := range counts {
		if n > 0 {
			sources = append(sources, u.prefix+keys[i])
		}
	}
	if len(sources) <= 1 {
		return slices.Max(counts), nil
	}
	return u.unite(ctx, sources)
}

// flushFor flushes, and fails only if one of keys may be affected.
func (u *Uniques) flushFor(ctx context.Context, keys []string) error {
	err := u.flush(ctx)
	if !wire.Refused(err) {
		return err
	}
	stuck := false
	for _, key := range keys {
		u.backlog.visit(key, func(_ *delta, sealed bool) { stuck = stuck || sealed })
	}
	if stuck {
		return err
	}
	return nil
}

func (u *Uniques) unite(ctx context.Context, sources []any) (uint64, error) {
	beside, _ := tempKeyBeside(sources[0].(string))
	temp, left := beside+rand.Text(), len(sources)
	var n int64
	for part := range slices.Chunk(sources, max(1, min(u.redis.MaxElements(), maxUnpack)-1)) {
		step := "more"
		if left -= len(part); left == 0 {
			step = "last"
		}
		// Each part begins with the same key, so that a proxy sends all to one server.
		keys := slices.Concat(sources[:1], part, []any{temp, step})
		cmd := uniteScript.Cmd(len(keys)-1, keys...)
		if err := u.redis.Write(ctx, cmd); err != nil {
			return 0, fmt.Errorf("sketch: uniting keys on the server: %w", err)
		}
		if n, _ = cmd.Int64(); n < 0 {
			return 0, errors.New("sketch: this server cannot unite keys that are on several backends or have just expired; give Name a {hash tag}")
		}
	}
	return uint64(n), nil
}
