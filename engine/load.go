package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hotset-cache/hotset/internal/errs"
)

// A load is one run of a loader, shared by the callers that miss its key. It is
// listed in the key's table. Any write to the key strikes it off, and only a listed
// load is joined or stored:
//
//  1. A load reads the old value from the origin.
//  2. The origin changes, and Delete strikes the load off.
//  3. A later caller finds no load, and starts its own.
//  4. The first load ends. Those who waited for it get its value; the cache does not.
type load[V any] struct {
	probe
	ctx  loadContext
	done chan struct{}

	// Set before done is closed.
	value V
	err   error
}

// GetOrLoad returns the value for key. On a miss it calls loader and stores the
// result as Set does, unless key was written or deleted meanwhile. A value for which
// there is no room is returned all the same. Errors are not cached, and a loader's
// panic becomes an error that matches ErrPanic.
//
// Callers that miss the same key share one load. It runs on its own goroutine, with
// the values of the first caller's context but not its cancellation, for at most
// Options.LoadTimeout. Each caller stops waiting when its own context ends.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, loader func(context.Context, K) (V, error)) (V, error) {
	if value, ok := c.Get(key); ok {
		return value, nil
	}
	return c.awaitLoad(ctx, key, loader)
}

func (c *Cache[K, V]) awaitLoad(ctx context.Context, key K, loader func(context.Context, K) (V, error)) (none V, _ error) {
	switch {
	case loader == nil:
		return none, errors.New("engine: GetOrLoad needs a loader")
	case ctx.Err() != nil:
		return none, ctx.Err()
	case c.isNaN(key):
		return none, errNaN
	}
	k := c.hasher.probe(key)
	for !c.closed.Load() {
		seen, ok := c.lookup(k, key)
		if ok {
			return seen.value(), nil
		}
		l := c.joinLoad(ctx, k, key, seen, loader)
		if l == nil {
			continue
		}
		select {
		case <-l.done:
			return l.value, l.err
		case <-ctx.Done():
			return none, ctx.Err()
		}
	}
	return none, ErrClosed
}

// joinLoad returns key's load, starting one if need be, or nil if key's entry is no
// longer the one seen.
func (c *Cache[K, V]) joinLoad(ctx context.Context, k probe, key K, seen entry[K, V], loader func(context.Context, K) (V, error)) *load[V] {
	t := c.tables.lock(k.hash)
	defer t.mu.Unlock()
	if e, _ := t.find(k, key); e != seen {
		return nil
	}
	if l := t.loads[key]; l != nil && time.Until(l.ctx.deadline) > 0 {
		return l
	}
	l := &load[V]{probe: k, ctx: loadContext{caller: ctx, deadline: time.Now().Add(c.loadTimeout)}, done: make(chan struct{})}
	t.addLoad(key, l)
	go c.runLoad(l, key, loader)
	return l
}

// growStack makes a new goroutine's stack large enough for a write while there are
// few frames to move. Growing it in the middle of one would be a seventh of a load.
//
//go:noinline
func growStack(i int) byte {
	var frame [1536]byte
	return frame[i]
}

func (c *Cache[K, V]) runLoad(l *load[V], key K, loader func(context.Context, K) (V, error)) {
	growStack(0)
	returned, stored := false, false
	defer func() {
		if p := recover(); !returned {
			l.err = fmt.Errorf("engine: loader: %w", errs.Panicked(p))
		}
		if !stored {
			t := c.tables.lock(l.hash)
			if t.loads[key] == l {
				t.dropLoad(key)
			}
			t.mu.Unlock()
		}
		c.counters.sawLoad(l.err)
		l.ctx.end()
		close(l.done)
	}()
	value, err := loader(&l.ctx, key)
	if returned = true; err != nil {
		l.err = err
		return
	}
	l.value = value
	w := write[K, V]{probe: l.probe, key: key, load: l}
	err = c.store(&w, value, c.defaultLifetime())
	if stored = err == nil; errors.Is(err, ErrPanic) {
		l.err = err
	}
}

func (t *table[K, V]) addLoad(key K, l *load[V]) {
	if t.loads == nil {
		t.loads = make(map[K]*load[V])
	}
	t.loads[key] = l
}

func (t *table[K, V]) dropLoad(key K) {
	if len(t.loads) == 0 {
		return
	}
	t.manyLoads = t.manyLoads || len(t.loads) > 8
	if delete(t.loads, key); len(t.loads) == 0 && t.manyLoads {
		t.loads, t.manyLoads = nil, false // a map never shrinks
	}
}
