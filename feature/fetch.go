package feature

import (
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

	// ready reports whether L1 can answer it.
	ready func() bool
	// join returns its share of the common round trip, or nil if that cannot answer it.
	join func() tier.Read
	// conclude sets the result after that share has ended with err, if it can.
	conclude func(err error) bool
	alone    func(context.Context) (T, error)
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
	return r.join()
}

func (r *Read[T]) cached() bool               { return r.ready != nil && r.ready() }
func (r *Read[T]) end(err error) bool         { return r.conclude(err) }
func (r *Read[T]) finish(ctx context.Context) { r.value, r.err = r.alone(ctx) }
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

func (s *store[K, V]) read(key K) *Read[V] {
	r := &Read[V]{err: errUnfetched, alone: func(ctx context.Context) (V, error) { return s.tier.Get(ctx, key) }}
	r.ready = func() bool {
		_, cached := s.tier.Cached(key)
		return cached
	}
	r.join = func() tier.Read { return s.tier.Read([]K{key}, func(_ K, v V) { r.value, r.err = v, nil }) }
	r.conclude = func(err error) bool {
		if err != nil {
			r.err = err
		}
		return true
	}
	return r
}

func (s *store[K, V]) readMany(keys []K) *Read[map[K]V] {
	r := &Read[map[K]V]{err: errUnfetched}
	r.join = func() tier.Read {
		r.value = make(map[K]V, len(keys))
		return s.tier.Read(keys, func(k K, v V) { r.value[k] = v })
	}
	r.conclude = func(err error) bool {
		r.err = err
		return true
	}
	return r
}

// readView returns the Read that answer answers from a view for which tells is true, and alone otherwise.
func readView[K, M Key, T any](c *collection[K, M], key K, tells func(*view[M]) bool,
	answer func(*view[M]) (T, error), alone func(context.Context) (T, error),
) *Read[T] {
	r := &Read[T]{err: errUnfetched, alone: alone}
	r.ready = func() bool {
		v, cached := c.tier.Cached(key)
		return cached && tells(v)
	}
	var got *view[M]
	r.join = func() tier.Read {
		if v, cached := c.tier.Cached(key); cached && !tells(v) || !cached && c.askedByMember(key) {
			return nil
		}
		got = c.empty
		return c.tier.Read([]K{key}, func(_ K, v *view[M]) { got = v })
	}
	r.conclude = func(err error) bool {
		if r.err = err; err != nil {
			return true
		}
		if !tells(got) {
			c.fellShort(key)
			return false
		}
		r.value, r.err = answer(got)
		return true
	}
	return r
}
