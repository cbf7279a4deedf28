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
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[2] then return 0 end
redis.call('SET', KEYS[1], ARGV[3], 'KEEPTTL')
return ARGV[1] == '0' and 1 or redis.call('PEXPIRE', KEYS[1], ARGV[1])`)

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
		var r registers
		old, err := reads[i].(*redis.StringCmd).Result()
		if err != nil || len(old) > hllMaxSparseSize || old != "" && r.mergeString(old) != nil {
			left = append(left, d)
			continue
		}
		d.mergeInto(&r)
		written = append(written, d)
		writes = append(writes, replaceScript.Cmd(1, u.prefix+d.key, u.ttl, old, r.appendTo(nil)))
	}
	if err := u.redis.Write(ctx, writes...); wire.Abandoned(err) {
		return nil, err
	}
	for i, d := range written {
		if reply(writes[i]) == int64(1) {
			u.release(d)
		} else {
			left = append(left, d)
		}
	}
	return left, nil
}
