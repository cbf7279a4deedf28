package sketch

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

const maxOwed = 100_000

// A debt is the keys whose Add failed. They exist, so this instance must not
// deny them, and sends them again as soon as Redis is seen to answer.
type debt struct {
	open   atomic.Bool
	paying turn

	mu        sync.Mutex
	hashes    map[uint64]struct{}
	forgotten int // failed Adds past maxOwed, which only a Fill makes good
}

func (d *debt) record(hashes []uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.open.Store(true)
	if len(d.hashes)+len(hashes) > maxOwed {
		d.forgotten++
		return
	}
	if d.hashes == nil {
		d.hashes = make(map[uint64]struct{})
	}
	for _, hash := range hashes {
		d.hashes[hash] = struct{}{}
	}
}

func (d *debt) mayInclude(hash uint64) bool {
	if !d.open.Load() {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	_, owed := d.hashes[hash]
	return owed || d.forgotten > 0
}

// settle returns once Redis can deny no key whose Add has failed.
func (s *bloomStore) settle(ctx context.Context) error {
	if !s.owed.open.Load() {
		return nil
	}
	if err := s.owed.paying.take(ctx); err != nil {
		return err
	}
	defer s.owed.paying.release()
	return s.pay(ctx)
}

// settleSoon is settle for a caller that should not wait.
func (s *bloomStore) settleSoon() {
	if !s.owed.open.Load() || !s.owed.paying.tryTake() {
		return
	}
	go func() {
		defer s.owed.paying.release()
		ctx, cancel := context.WithTimeout(context.Background(), sendTimeout)
		defer cancel()
		_ = s.pay(ctx) // the debt stays for the next call
	}()
}

func (s *bloomStore) pay(ctx context.Context) error {
	d := &s.owed
	d.mu.Lock()
	hashes, forgotten := slices.Collect(maps.Keys(d.hashes)), d.forgotten
	d.mu.Unlock()

	err := s.retry(func(m *manifest) error {
		switch {
		case !m.writable(): // any Fill is still to begin, and will find the keys in the origin
			return s.confirm(ctx, m)
		case forgotten > 0:
			return s.advance(ctx, m, newGeneration(m.shape, creating))
		}
		return s.add(ctx, m, hashes)
	})
	if err != nil {
		return err
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	for _, hash := range hashes {
		delete(d.hashes, hash)
	}
	if d.forgotten -= forgotten; d.forgotten == 0 && len(d.hashes) == 0 {
		d.hashes = nil
		d.open.Store(false)
	}
	return nil
}
