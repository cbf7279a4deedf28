package sketch

import (
	"context"
	"crypto/rand"

	"github.com/hotset-cache/hotset/internal/wire"
)

// A dialect is how much a server's HyperLogLog has in common with Redis's.
type dialect int32

const (
	unknown    dialect = iota
	ownHash            // miniredis: it needs the items themselves
	sameHash           // Kvrocks: it takes one stand-in for each register
	sameString         // Redis, Valkey: it takes the registers as a string
)

// The second item changes nothing if the server hashes as Redis does.
var dialectScript = wire.NewScript(`
redis.call('PFADD', KEYS[1], ARGV[1])
local changed = redis.call('PFADD', KEYS[1], ARGV[2])
local s = redis.pcall('GET', KEYS[1])
redis.call('UNLINK', KEYS[1])
if changed == 1 then return 1 end
return type(s) == 'string' and s:sub(1, 4) == 'HYLL' and 3 or 2`)

func (u *Uniques) learnDialect(ctx context.Context) error {
	if dialect(u.backlog.dialect.Load()) != unknown {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	// A new key each time, so that one Cluster node that is down cannot block this for good.
	cmd := dialectScript.Cmd(1, tempPrefix+rand.Text(), new(newMark(0, 20).standIn()), new(newMark(0, 1).standIn()))
	if err := u.redis.Write(ctx, cmd); err != nil {
		return err
	}
	d, err := cmd.Int()
	u.backlog.dialect.Store(int32(d))
	return err
}
