// Package engine_test compares hotset's engine with other in-process caches.
package engine_test

import (
	"time"

	"github.com/Yiling-J/theine-go"
	"github.com/dgraph-io/ristretto/v2"
	hashicorp "github.com/hashicorp/golang-lru/v2"
	"github.com/hashicorp/golang-lru/v2/expirable"
	"github.com/maypok86/otter/v2"
	phuslu "github.com/phuslu/lru"
	"github.com/puzpuzpuz/xsync/v4"

	"github.com/hotset-cache/hotset/bench/internal/workload"
	"github.com/hotset-cache/hotset/engine"
)

// Every contender, hotset too, is called through a wrapper of the same thickness.

// bounded returns the caches that take any key type.
func bounded[K comparable, V any]() []workload.Contender[K, V] {
	return append(fastest[K, V](),
		workload.Contender[K, V]{Name: "theine", New: newTheine[K, V]},
		workload.Contender[K, V]{Name: "golang-lru", New: newHashicorp[K, V]},
	)
}

// fastest returns hotset and the peers that come first on some workload.
func fastest[K comparable, V any]() []workload.Contender[K, V] {
	return []workload.Contender[K, V]{
		{Name: "hotset", New: func(s workload.Spec) (workload.Cache[K, V], error) { return newHotset(s, engine.Options[K, V]{}) }},
		{Name: "otter", New: func(s workload.Spec) (workload.Cache[K, V], error) { return newOtter(s, otter.Options[K, V]{}) }},
		{Name: "otter-coarse", New: func(s workload.Spec) (workload.Cache[K, V], error) { return newOtter(s, coarse[K, V]()) }},
		{Name: "phuslu", New: newPhuslu[K, V]},
	}
}

func everyone() []workload.Contender[string, uint64] {
	return append(bounded[string, uint64](),
		workload.Contender[string, uint64]{Name: "ristretto", New: newRistretto},
		workload.Contender[string, uint64]{Name: "xsync-unbounded", New: newMap},
	)
}

type hotsetCache[K comparable, V any] struct{ c *engine.Cache[K, V] }

func newHotset[K comparable, V any](s workload.Spec, o engine.Options[K, V]) (*hotsetCache[K, V], error) {
	if o.TTL = s.TTL; o.MaxCost == 0 {
		o.MaxEntries = s.Bound()
	}
	c, err := engine.New(o)
	return &hotsetCache[K, V]{c}, err
}
func (w *hotsetCache[K, V]) Get(k K) (V, bool)  { return w.c.Get(k) }
func (w *hotsetCache[K, V]) Set(k K, v V) error { return w.c.Set(k, v) }
func (w *hotsetCache[K, V]) Close()             { w.c.Close() }

type otterCache[K comparable, V any] struct {
	c     *otter.Cache[K, V]
	clock otter.Clock
}

func coarse[K comparable, V any]() otter.Options[K, V] {
	return otter.Options[K, V]{Clock: otter.NewCoarseClock(10 * time.Millisecond)}
}

func newOtter[K comparable, V any](s workload.Spec, o otter.Options[K, V]) (*otterCache[K, V], error) {
	if o.MaximumWeight == 0 {
		o.MaximumSize = s.Bound()
	}
	if s.TTL > 0 && o.ExpiryCalculator == nil {
		o.ExpiryCalculator = otter.ExpiryWriting[K, V](s.TTL)
	}
	c, err := otter.New(&o)
	return &otterCache[K, V]{c, o.Clock}, err
}
func (w *otterCache[K, V]) Get(k K) (V, bool)  { return w.c.GetIfPresent(k) }
func (w *otterCache[K, V]) Set(k K, v V) error { w.c.Set(k, v); return nil }
func (w *otterCache[K, V]) Close() {
	w.c.StopAllGoroutines()
	if clock, ok := w.clock.(*otter.CoarseClock); ok {
		clock.Stop()
	}
}

type theineCache[K comparable, V any] struct {
	c   *theine.Cache[K, V]
	ttl time.Duration
}

func newTheine[K comparable, V any](s workload.Spec) (workload.Cache[K, V], error) {
	c, err := theine.NewBuilder[K, V](int64(s.Bound())).Build()
	return &theineCache[K, V]{c, s.TTL}, err
}
func (w *theineCache[K, V]) Get(k K) (V, bool)  { return w.c.Get(k) }
func (w *theineCache[K, V]) Set(k K, v V) error { w.c.SetWithTTL(k, v, 1, w.ttl); return nil }
func (w *theineCache[K, V]) Close()             { w.c.Close() }

type ristrettoCache struct {
	c   *ristretto.Cache[string, uint64]
	ttl time.Duration
}

func newRistretto(s workload.Spec) (workload.Cache[string, uint64], error) {
	n := int64(s.Bound())
	c, err := ristretto.NewCache(&ristretto.Config[string, uint64]{NumCounters: 10 * n, MaxCost: n, BufferItems: 64, IgnoreInternalCost: true})
	return &ristrettoCache{c, s.TTL}, err
}
func (w *ristrettoCache) Get(k string) (uint64, bool) { return w.c.Get(k) }
func (w *ristrettoCache) Close()                      { w.c.Close() }

// Set waits when ristretto's buffer is full, since it would drop the write.
func (w *ristrettoCache) Set(k string, v uint64) error {
	for !w.c.SetWithTTL(k, v, 1, w.ttl) {
		w.c.Wait()
	}
	return nil
}

type hashicorpCache[K comparable, V any] struct {
	c interface {
		Get(K) (V, bool)
		Add(K, V) bool
		Purge()
	}
}

func newHashicorp[K comparable, V any](s workload.Spec) (workload.Cache[K, V], error) {
	if s.TTL > 0 {
		return &hashicorpCache[K, V]{expirable.NewLRU[K, V](s.Bound(), nil, s.TTL)}, nil
	}
	c, err := hashicorp.New[K, V](s.Bound())
	return &hashicorpCache[K, V]{c}, err
}
func (w *hashicorpCache[K, V]) Get(k K) (V, bool)  { return w.c.Get(k) }
func (w *hashicorpCache[K, V]) Set(k K, v V) error { w.c.Add(k, v); return nil }
func (w *hashicorpCache[K, V]) Close()             { w.c.Purge() }

type phusluCache[K comparable, V any] struct{ c *phuslu.LRUCache[K, V] }

type phusluTTLCache[K comparable, V any] struct {
	c   *phuslu.TTLCache[K, V]
	ttl time.Duration
}

func newPhuslu[K comparable, V any](s workload.Spec) (workload.Cache[K, V], error) {
	if s.TTL > 0 {
		return &phusluTTLCache[K, V]{phuslu.NewTTLCache[K, V](s.Bound()), s.TTL}, nil
	}
	return &phusluCache[K, V]{phuslu.NewLRUCache[K, V](s.Bound())}, nil
}
func (w *phusluCache[K, V]) Get(k K) (V, bool)     { return w.c.Get(k) }
func (w *phusluCache[K, V]) Set(k K, v V) error    { w.c.Set(k, v); return nil }
func (w *phusluCache[K, V]) Close()                {}
func (w *phusluTTLCache[K, V]) Get(k K) (V, bool)  { return w.c.Get(k) }
func (w *phusluTTLCache[K, V]) Set(k K, v V) error { w.c.Set(k, v, w.ttl); return nil }
func (w *phusluTTLCache[K, V]) Close()             {}

// mapCache is the floor: no bound, no policy, no TTL.
type mapCache struct{ m *xsync.Map[string, uint64] }

func newMap(workload.Spec) (workload.Cache[string, uint64], error) {
	return &mapCache{xsync.NewMap[string, uint64]()}, nil
}
func (w *mapCache) Get(k string) (uint64, bool)  { return w.m.Load(k) }
func (w *mapCache) Set(k string, v uint64) error { w.m.Store(k, v); return nil }
func (w *mapCache) Close()                       {}
