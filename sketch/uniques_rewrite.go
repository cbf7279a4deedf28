package sketch

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

// Redis walks a sparse HyperLogLog from its start for each register that PFADD or
// PFMERGE sets. From this many registers on, it is cheaper to merge here.
const marksWorthRewrite = 24

// ARGV: TTL, the string as it was read, and as it is to be.
var replaceScript = wire.NewScript(`
if redis.call('GET', KEYS[1]) ~= ARGV[2] then return 0 end
if ARGV[1] == '0' then return redis.call('SET', KEYS[1], ARGV[3], 'KEEPTTL') end
return redis.call('SET', KEYS[1], ARGV[3], 'PX', ARGV[1])`)

// rewrite merges deltas into keys that are sparse or missing, and returns those
// that it did not suit or did not work for. It fails only if time runs out.
func (u *Uniques) rewrite(ctx context.Context, deltas []*delta) (left []*delta, err error) {
	if dialect(u.backlog.dialect.Load()) != sameString {
		return deltas, nil
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()

	var read, written []*delta
	var reads, writes []redis.Cmder
	for _, d := range deltas {
		if d.len() < marksWorthRewrite {
			left = append(left, d)
			continue
		}
		read = append(read, d)
		reads = append(reads, redis.NewStringCmd(ctx, "getrange", u.prefix+d.key, 0, hllMaxSparseSize))
	}
	if err := u.redis.Read(ctx, reads...); wire.Abandoned(err) {
		return nil, err
	}
	for i, d := range read {
		if cmd := u.replacement(d, reads[i].(*redis.StringCmd)); cmd != nil {
			written, writes = append(written, d), append(writes, cmd)
		} else {
			left = append(left, d)
		}
	}
	if err := u.redis.Write(ctx, writes...); wire.Abandoned(err) {
		return nil, err
	}
	for i, d := range written {
		if reply(writes[i]) == "OK" {
			u.release(d)
		} else {
			left = append(left, d)
		}
	}
	return left, nil
}

// replacement returns a command that answers OK if it has applied d to the key
// as it was read, or nil if that is not a sparse HyperLogLog or missing.
func (u *Uniques) replacement(d *delta, read *redis.StringCmd) *redis.Cmd {
	old, err := read.Result()
	if err != nil || len(old) > hllMaxSparseSize {
		return nil
	}
	key := u.prefix + d.key
	if old == "" {
		args := []any{"set", key, d.encodeWith(nil), "nx", "px", u.ttl}
		if u.ttl == 0 {
			args = args[:4]
		}
		return redis.NewCmd(context.Background(), args...)
	}
	marks, _, err := decodeHLL(old) // too short to be dense
	if err != nil {
		return nil
	}
	return replaceScript.Cmd(1, key, u.ttl, old, d.encodeWith(marks))
}
