package feature

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/hotset-cache/hotset/internal/tier"
)

var errUnfetched = errors.New("feature: the Read has not been given to Fetch")

// A Read is a question that Fetch answers. It belongs to one goroutine.
type Read[T any] struct {
	value T
	err   error
	asks  question[T]
}

// A question knows how one kind of Read is answered, and has that Read in it.
type question[T any] interface {
	// ready reports whether L1 can answer it.
	ready() bool
	// join returns its share of the common round trip, or nil if that cannot answer it.
	join() tier.Read
	// conclude sets the result after that share has ended with err, if it can.
	conclude(err error) bool
	alone(ctx context.Context) (T, error)
}

func (r *Read[T]) of(q question[T]) *Read[T] {
	r.err, r.asks = errUnfetched, q
	return r
}

// Result returns what the method that the Read stands for would have returned,
// ErrNotFound included.
func (r *Read[T]) Result() (T, error) { return r.value, r.err }

// AnyRead is a *Read of any type.
type AnyRead interface {
	cached() bool
	begin() tier.Read
	end(err error) bool
	finish(ctx context.Context)
	failure() error
}

func (r *Read[T]) begin() tier.Read {
	var none T
	r.value, r.err = none, ErrNotFound
	return r.asks.join()
}

func (r *Read[T]) cached() bool               { return r.asks.ready() }
func (r *Read[T]) end(err error) bool         { return r.asks.conclude(err) }
func (r *Read[T]) finish(ctx context.Context) { r.value, r.err = r.asks.alone(ctx) }
func (r *Read[T]) failure() error             { return r.err }

// Fetch answers reads, each of which must be listed once. What L1 lacks goes to
// Redis in one round trip for all types that share a Redis client and its limits.
// The first question about a large collection takes a second one.
//
// It returns the failures of all reads, and an absent key is none. Each Read
// has its own result, so one that fails does not spoil the others.
func Fetch(ctx context.Context, reads ...AnyRead) error {
	// Concurrent questions merge into pipelines by themselves.
	var apart sync.WaitGroup
	shares, sharing := make([]tier.Read, 0, 8), make([]AnyRead, 0, 8)
	for _, r := range reads {
		if r.cached() {
			r.finish(ctx)
		} else if share := r.begin(); share != nil {
			shares, sharing = append(shares, share), append(sharing, r)
		} else {
			apart.Go(func() { r.finish(ctx) })
		}
	}
	_ = tier.Run(ctx, shares...) // each share keeps its own error
	for i, r := range sharing {
		if !r.end(tier.Failure(shares[i])) {
			apart.Go(func() { r.finish(ctx) })
		}
	}
	apart.Wait()
	var failures []error
	for _, r := range reads {
		if err := r.failure(); err != nil && !errors.Is(err, ErrNotFound) {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

type keyRead[K Key, V any] struct {
	Read[V]
	tier *tier.Cache[K, V]
	key  [1]K
}

func (s *store[K, V]) read(key K) *Read[V] {
	q := &keyRead[K, V]{tier: s.tier, key: [1]K{key}}
	return q.of(q)
}

func (q *keyRead[K, V]) ready() bool {
	_, cached := q.tier.Cached(q.key[0])
	return cached
}

func (q *keyRead[K, V]) join() tier.Read {
	return q.tier.Read(q.key[:], func(_ K, v V) { q.value, q.err = v, nil })
}

func (q *keyRead[K, V]) conclude(err error) bool {
	q.err = cmp.Or(err, q.err)
	return true
}

func (q *keyRead[K, V]) alone(ctx context.Context) (V, error) { return q.tier.Get(ctx, q.key[0]) }

type manyRead[K Key, V any] struct {
	Read[map[K]V]
	store *store[K, V]
	keys  []K
}

func (s *store[K, V]) readMany(keys []K) *Read[map[K]V] {
	q := &manyRead[K, V]{store: s, keys: keys}
	return q.of(q)
}

func (*manyRead[K, V]) ready() bool { return false }

func (q *manyRead[K, V]) join() tier.Read {
	q.value = make(map[K]V, len(q.keys))
	return q.store.tier.Read(q.keys, func(k K, v V) { q.value[k] = v })
}

func (q *manyRead[K, V]) conclude(err error) bool {
	q.err = err
	return true
}

func (q *manyRead[K, V]) alone(ctx context.Context) (map[K]V, error) {
	return q.store.getMany(ctx, q.keys)
}

// A viewRead is answered from a view for which tells is true, and by ask otherwise.
type viewRead[K, M Key, T any] struct {
	Read[T]
	c      *collection[K, M]
	key    [1]K
	tells  func(*view[M]) bool // nil if no view will do
	answer func(*view[M]) (T, error)
	ask    func(context.Context) (T, error)
	got    *view[M]
}

func readView[K, M Key, T any](c *collection[K, M], key K, tells func(*view[M]) bool,
	answer func(*view[M]) (T, error), ask func(context.Context) (T, error),
) *Read[T] {
	q := &viewRead[K, M, T]{c: c, key: [1]K{key}, tells: tells, answer: answer, ask: ask}
	return q.of(q)
}

func (q *viewRead[K, M, T]) ready() bool {
	v, cached := q.c.tier.Cached(q.key[0])
	return cached && q.tells != nil && q.tells(v)
}

func (q *viewRead[K, M, T]) join() tier.Read {
	v, cached := q.c.tier.Cached(q.key[0])
	if q.tells == nil || cached && !q.tells(v) || !cached && q.c.askedByMember(q.key[0]) {
		return nil
	}
	q.got = q.c.empty
	return q.c.tier.Read(q.key[:], func(_ K, v *view[M]) { q.got = v })
}

func (q *viewRead[K, M, T]) conclude(err error) bool {
	if q.err = err; err != nil {
		return true
	}
	if !q.tells(q.got) {
		q.c.fellShort(q.key[0])
		return false
	}
	q.value, q.err = q.answer(q.got)
	return true
}

func (q *viewRead[K, M, T]) alone(ctx context.Context) (T, error) { return q.ask(ctx) }
