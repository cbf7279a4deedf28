package tier

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

// A Source knows how one Redis type is read.
type Source[V any] interface {
	// Ask appends to call the Cmds or Values that read key and its TTL.
	Ask(call *wire.Call, key string)
	// Answer interprets what Ask appended. It may run users' code: it runs
	// under no lock, and a panic fails the key.
	Answer(cmds []redis.Cmder, values []wire.Value) Reply[V]
}

// State is what a read found under a key.
type State uint8

// The states of a key.
const (
	Missing State = iota // Redis has no such key
	Found                // it holds Reply.Value
	Absent               // it holds a marker saying that the origin has no value
	Leased               // someone is loading it, under the token Reply.Seen
	Damaged              // it does not decode, says Reply.Err; a load may replace it
	Failed               // it could not be read, says Reply.Err
	Again                // the Source could not tell, and will ask in another way
)

// A Reply is what Redis held under one key.
type Reply[V any] struct {
	State State
	Value V
	// Remake decodes another Value from the same bytes. It stands in for
	// copying where reflection cannot, so only such types of value need it.
	Remake func() (V, error)
	Size   int           // encoded bytes
	Big    bool          // counted in Stats.BigValues
	TTL    time.Duration // what was left, or negative for no expiry
	Seen   string        // a lease's token, or what Leaser.Claim must know of a damaged value
	Err    error
}

// A Leaser knows how one Redis type is leased and filled. Each method builds an
// atomic command that answers 1 or OK if it took effect, and 0 or nil if not.
// Whatever replaces or deletes the key must cancel its lease.
type Leaser[V any] interface {
	// Claim leases key for d, if it is still as Missing or Damaged as seen.
	Claim(key, token string, d time.Duration, seen *Reply[V]) *redis.Cmd
	// Renew extends a lease from Claim to d.
	Renew(key, token string, d time.Duration) *redis.Cmd
	// Release ends a lease of either kind with no new value.
	Release(key, token string) *redis.Cmd
	// Prepare encodes v. It returns what a read would find, TTL aside, and the
	// Fill that stores it. It may run users' code.
	Prepare(v V) (Reply[V], Fill, error)
	// FillAbsent is the Fill that stores the Absent marker.
	FillAbsent(key, token string, ttl time.Duration) *redis.Cmd
}

// A Refresher is what a Leaser must also be under Config.RefreshAhead.
type Refresher interface {
	// ClaimRefresh leases key, leaving its value readable and its deadline as
	// it is, if it has a value with at most left to live and no lease.
	ClaimRefresh(key, token string, left time.Duration) *redis.Cmd
}

// A Fill replaces a lease of either kind with something that lives for ttl,
// which may be Forever. With a ttl of 0 it deletes the key instead.
type Fill func(key, token string, ttl time.Duration) *redis.Cmd

// An Origin is where values come from when Redis lacks them. Without Load and
// LoadMany there is none.
type Origin[K comparable, V any] struct {
	Load     func(context.Context, K) (V, error)
	LoadMany func(context.Context, []K) (map[K]V, error)
	MayExist func(context.Context, K) (bool, error)
	// Leaser is needed with a loader. Under Config.ReadOnly only Prepare is called.
	Leaser Leaser[V]
}

func (o *Origin[K, V]) exists() bool { return o.Load != nil || o.LoadMany != nil }

// Millis returns a TTL as Redis takes it: rounded up to milliseconds, and -1 for Forever.
func Millis(ttl time.Duration) int64 {
	if ttl == Forever {
		return -1
	}
	return int64((ttl-1)/time.Millisecond) + int64(min(ttl, 1))
}
