package sketch

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

// SharedBloomOptions configure a [SharedBloom]. Name, Redis and Capacity are
// required.
type SharedBloomOptions struct {
	// Name tells this filter from others. It may be the Name of the cache that it
	// guards, and may not contain braces.
	Name  string
	Redis redis.UniversalClient

	// Capacity, ErrorRate and TTL apply when this instance creates the filter. One
	// that exists keeps its own, which every instance then follows.
	//
	// Capacity and ErrorRate are as in [BloomOptions].
	Capacity  int
	ErrorRate float64
	// TTL is how long after its creation the whole filter expires. By default it
	// does not.
	TTL time.Duration

	// MaxElements and MaxCommands bound a command and a pipeline. The defaults
	// are 200 and 100.
	MaxElements, MaxCommands int
}

// Key is any string or integer type. An integer counts as its decimal text.
type Key = wire.Key

// SharedBloom is a Bloom filter in Redis.
//
// It rules a key out only between a complete [SharedBloom.Fill] and any loss of
// its data, so its MayExist method can guard the origin of a tiered cache.
type SharedBloom[K Key] struct {
	store *bloomStore
}

// NewSharedBloom returns the filter of a name. It does not contact Redis: the
// first Add or Fill creates the filter.
func NewSharedBloom[K Key](o SharedBloomOptions) (*SharedBloom[K], error) {
	if err := wire.CheckName(o.Name); err != nil {
		return nil, fmt.Errorf("sketch: %w", err)
	}
	if strings.ContainsAny(o.Name, "{}") {
		return nil, fmt.Errorf("sketch: Name %q must not contain braces", o.Name)
	}
	if o.TTL < 0 {
		return nil, fmt.Errorf("sketch: TTL is %v, want 0 or more", o.TTL)
	}
	s, err := shapeFor(o.Capacity, o.ErrorRate)
	if err != nil {
		return nil, err
	}
	client, err := wire.New(o.Redis, wire.Options{MaxElements: o.MaxElements, MaxCommands: o.MaxCommands})
	if err != nil {
		return nil, fmt.Errorf("sketch: %w", err)
	}
	store := &bloomStore{
		redis: client, key: wire.Reserved + "bloom:{" + o.Name + "}",
		wanted: s, ttl: millis(o.TTL), building: newTurn(), owed: debt{paying: newTurn()},
	}
	store.known.Store(&manifest{})
	return &SharedBloom[K]{store}, nil
}

func hashKey[K Key](key K) uint64 { return xxhash.Sum64String(wire.FormatKey("", key)) }

// MayExist returns false only if key is in neither the latest Fill nor any Add
// that has succeeded since that began. It returns true while the filter is not
// filled, and beside every error: [ErrLost] calls for another Fill.
func (b *SharedBloom[K]) MayExist(ctx context.Context, key K) (bool, error) {
	may := true
	hash := hashKey(key)
	owed := b.store.owed.mayInclude(hash) // first: what leaves the debt later is in Redis by then
	err := b.store.retry(func(m *manifest) (err error) {
		may, err = b.store.has(ctx, m, hash)
		return err
	})
	if err != nil {
		return true, err
	}
	b.store.settleSoon()
	return may || owed, nil
}

// Add records keys. Call it after the origin has committed them, so that a Fill
// beside it cannot miss them.
//
// After an error this instance does not deny the keys, and sends them again after
// its next call that reaches Redis. Until then other instances may deny them, so
// repeat Add if that matters or the process is about to end.
func (b *SharedBloom[K]) Add(ctx context.Context, keys ...K) error {
	if len(keys) == 0 {
		return nil
	}
	hashes := make([]uint64, len(keys))
	for i, key := range keys {
		hashes[i] = hashKey(key)
	}
	err := b.store.retry(func(m *manifest) (err error) {
		if !m.writable() {
			if m, err = b.store.build(ctx); err != nil {
				return err
			}
		}
		return b.store.add(ctx, m, hashes)
	})
	if err != nil {
		b.store.owed.record(hashes)
		return err
	}
	b.store.settleSoon()
	return nil
}

// Fill adds every key that exists, and then declares the filter complete. It
// calls scan once, to read the origin and pass each key to add, from any number of
// goroutines. Meanwhile it holds a copy of the filter in memory.
//
// Any instance may Fill at any time: nothing is taken out, and what Redis has
// lost is made anew. After an error, from scan or [ErrLost], call it again.
func (b *SharedBloom[K]) Fill(ctx context.Context, scan func(add func(key K)) error) error {
	if err := b.store.settle(ctx); err != nil {
		return err
	}
	m, err := b.store.repair(ctx)
	if err != nil {
		return err
	}
	t := newTable(m.shape)
	if err := scan(func(key K) { t.add(hashKey(key)) }); err != nil {
		return err
	}
	return b.store.retry(func(now *manifest) error {
		// The scan covers what came before it, and only this generation's pages
		// hold what was added since.
		if now.generation != m.generation {
			if now, err = b.store.load(ctx); err != nil {
				return err
			}
		}
		if now.generation != m.generation {
			return fmt.Errorf("%w: Bloom filter %q was removed or rebuilt during Fill", ErrLost, b.store.key)
		}
		return b.store.complete(ctx, now, t)
	})
}

// Filled reports whether a Fill has completed and Redis still has all of it. If
// not, it is time for one.
func (b *SharedBloom[K]) Filled(ctx context.Context) (bool, error) {
	if err := b.store.settle(ctx); err != nil {
		return false, err
	}
	whole := false
	err := b.store.retry(func(*manifest) error {
		m, err := b.store.load(ctx)
		if err == nil && m.state == complete {
			whole, err = b.store.intact(ctx, m)
		}
		return err
	})
	return whole, err
}

// Clear removes the filter from Redis, so that every key may exist. That is the
// way to forget deleted keys or to change the size: Clear, then Fill.
func (b *SharedBloom[K]) Clear(ctx context.Context) error { return b.store.clear(ctx) }

// errChanged reports that Redis holds another manifest than a script expected.
var errChanged = errors.New("its state keeps changing")

// bloomStore is the part of a SharedBloom that works on hashes.
//
// A filter is a manifest and its pages, all in one slot. Every script names the
// manifest that its caller knows, and does nothing if Redis has another. So an
// instance never reads or writes bits by a stale size or a stale "complete".
type bloomStore struct {
	redis  *wire.Client
	key    string // of the manifest
	wanted shape
	ttl    int64

	known    atomic.Pointer[manifest] // a guess, never nil
	building turn
	owed     debt
}

// retry runs op until the manifest has held still for it.
func (s *bloomStore) retry(op func(*manifest) error) (err error) {
	const attempts = 16 // a filter's whole life has five changes
	for range attempts {
		if err = op(s.known.Load()); !errors.Is(err, errChanged) {
			return err
		}
	}
	return fmt.Errorf("%w: Bloom filter %q: %w", ErrUnavailable, s.key, err)
}
