package sketch

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

// From this many new registers on, it is cheaper for Redis if a key is merged here
// and swapped in. It walks a sparse HyperLogLog from its start for each register
// that it sets, and PFMERGE takes it a quarter of a millisecond on a dense one.
const (
	marksWorthSparseRewrite = 24
	marksWorthDenseRewrite  = 200
)

// ARGV: TTL, the string as it was read, and as it is to be.
var replaceScript = wire.NewScript(`
if redis.call('GET', KEYS[1]) ~= ARGV[2] then return 0 end
if ARGV[1] == '0' then return redis.call('SET', KEYS[1], ARGV[3], 'KEEPTTL') end
return redis.call('SET', KEYS[1], ARGV[3], 'PX', ARGV[1])`)

// rewrite merges deltas into their keys in process, and returns those that it
// did not suit or did not work for. It fails only if time runs out.
func (u *Uniques) rewrite(ctx context.Context, deltas []*delta) (left []*delta, err error) {
	if dialect(u.backlog.dialect.Load()) != sameString {
		return deltas, nil
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()

	var read, written []*delta
	var reads, writes []redis.Cmder
	for _, d := range deltas {
		if d.len() < marksWorthSparseRewrite {
			left = append(left, d)
			continue
		}
		read = append(read, d)
		reads = append(reads, redis.NewStringCmd(ctx, "getrange", u.prefix+d.key, 0, d.longestToRewrite()))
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

func (d *delta) longestToRewrite() int {
	if d.len() < marksWorthDenseRewrite {
		return hllMaxSparseSize
	}
	return hllHeaderSize + hllDenseSize
}

// replacement returns a command that answers OK if it has applied d to the key
// as it was read, or nil if that is too long or no HyperLogLog.
func (u *Uniques) replacement(d *delta, read *redis.StringCmd) *redis.Cmd {
	old, err := read.Result()
	var r registers
	if err != nil || len(old) > d.longestToRewrite() || old != "" && r.mergeString(old) != nil {
		return nil
	}
	d.mergeInto(&r)
	key, merged := u.prefix+d.key, r.encode()
	if old == "" {
		args := []any{"set", key, merged, "nx", "px", u.ttl}
		if u.ttl == 0 {
			args = args[:4]
		}
		return redis.NewCmd(context.Background(), args...)
	}
	return replaceScript.Cmd(1, key, u.ttl, old, merged)
}
