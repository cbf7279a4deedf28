package feature

import (
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

// recheckTTLs is how long it is believed that the servers lack HPTTL, if no reconnect ends that sooner.
const recheckTTLs = 10 * time.Second

// fieldTTLs reads the TTLs of single fields, which Redis has since 7.4 and
// Valkey since 9. It spares older servers a refused command on every read.
type fieldTTLs struct {
	names   []any
	proxied bool          // a proxy may hang up on a command that it does not know
	epoch   func() uint32 // of the link

	seen     atomic.Bool // some server has them; in a Cluster that is being upgraded, not all may
	unpacked atomic.Bool // OBJECT ENCODING has once failed to rule them out
	lacked   atomic.Pointer[lack]
}

// A lack is when a server last refused HPTTL.
type lack struct {
	at    time.Time
	epoch uint32
}

func (t *fieldTTLs) possible() bool {
	l := t.lacked.Load()
	return l == nil || t.seen.Load() || l.epoch != t.epoch() || time.Since(l.at) > recheckTTLs
}

func (t *fieldTTLs) learn(works bool) {
	if !works {
		t.lacked.Store(&lack{time.Now(), t.epoch()})
	} else if !t.seen.Load() {
		t.seen.Store(true)
	}
}

// names: HPTTL, or an empty list if the server lacks it.
var scriptedHPTTL = wire.NewScript(`
local left = redis.pcall('HPTTL', KEYS[1], 'FIELDS', #ARGV, unpack(ARGV))
return type(left) == 'table' and left[1] and left or {}`)

// packed reports whether every hash has been a listpack, which cannot hold a
// field's TTL. OBJECT ENCODING then does, at a quarter of HPTTL's cost to the server.
func (t *fieldTTLs) packed() bool { return !t.proxied && t.seen.Load() && !t.unpacked.Load() }

func askEncoding(key any) redis.Cmder {
	return redis.NewStringCmd(background, "object", "encoding", key)
}

// ruledOut reports whether a hash's encoding proves that no field has a TTL.
func (t *fieldTTLs) ruledOut(encoding *redis.StringCmd) bool {
	if encoding.Val() == "listpack" {
		return true
	}
	if !errors.Is(encoding.Err(), redis.Nil) && !errors.Is(encoding.Err(), ErrUnavailable) {
		t.unpacked.Store(true)
	}
	return false
}

func (t *fieldTTLs) ask(key any) redis.Cmder {
	if t.packed() {
		return askEncoding(key)
	}
	args := make([]any, 0, 4+len(t.names))
	if t.proxied {
		args = append(args, "evalsha", scriptedHPTTL.SHA(), 1, key)
	} else {
		args = append(args, "hpttl", key, "fields", len(t.names))
	}
	return redis.NewIntSliceCmd(background, append(args, t.names...)...)
}

// answer returns a time within which none of the fields that are present expires, or a negative one.
func (t *fieldTTLs) answer(cmd redis.Cmder, fields texts) (time.Duration, error) {
	if encoding, ok := cmd.(*redis.StringCmd); ok {
		if t.ruledOut(encoding) {
			return wire.NoTTL, nil
		}
		return 0, nil // this one read leaves no copy
	}
	left, err := cmd.(*redis.IntSliceCmd).Result()
	if err != nil && !strings.Contains(err.Error(), "unknown command") {
		return 0, err
	}
	t.learn(len(left) > 0)
	shortest := wire.NoTTL
	for _, pttl := range left {
		_, present, rest := fields.cut()
		if fields = rest; present {
			shortest = sooner(shortest, lifeOf(pttl))
		}
	}
	return shortest, nil
}
