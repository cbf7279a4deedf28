package sketch

import (
	"fmt"
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	backlogShards = 64
	hotPerShard   = 16
)

// A backlog holds, within a bound, what Redis does not have yet. A key's items
// gather in an open delta. A flush seals it, and releases it once Redis has
// answered, so that at every moment each item is here or in Redis.
type backlog struct {
	seed     maphash.Seed
	maxBytes int64
	dialect  atomic.Int32
	filling  chan struct{} // asks for a flush ahead of time

	shards  [backlogShards]backlogShard
	bytes   atomic.Int64
	dropped atomic.Uint64
}

type backlogShard struct {
	// hot holds open, dense deltas, which add can raise without the lock.
	hot [hotPerShard]atomic.Pointer[delta]
	_   [64]byte // keeps the lock's traffic off hot's cache lines

	mu     sync.Mutex
	open   map[string]*delta
	sealed map[string]*delta // only the flusher changes these, and may read them without mu
	_      [32]byte
}

func newBacklog(maxBytes int64) *backlog {
	return &backlog{seed: maphash.MakeSeed(), maxBytes: maxBytes, filling: make(chan struct{}, 1)}
}

func (b *backlog) locate(key string) (s *backlogShard, hot *atomic.Pointer[delta]) {
	h := maphash.String(b.seed, key)
	s = &b.shards[h%backlogShards]
	return s, &s.hot[h/backlogShards%hotPerShard]
}

func (b *backlog) add(key, item string) {
	s, hot := b.locate(key)
	m := markOf(item)
	if d := hot.Load(); d != nil && d.key == key {
		if !d.dense.covers(m) {
			d.dense.raise(m)
		}
		// A flush empties hot before it reads d. If d is still there, that flush
		// will see m. If not, adding m a second time does no harm.
		if hot.Load() == d {
			return
		}
	}
	s.mu.Lock()
	if !b.addLocked(s, hot, key, item, m) {
		b.dropped.Add(1)
	}
	s.mu.Unlock()
}

func (b *backlog) addLocked(s *backlogShard, hot *atomic.Pointer[delta], key, item string, m mark) bool {
	d := s.open[key]
	if d == nil {
		if !b.reserve(deltaOverhead + len(key)) {
			return false
		}
		if s.open == nil {
			s.open = make(map[string]*delta)
		}
		d = &delta{key: strings.Clone(key)}
		s.open[d.key] = d
	}
	if b.keepsItems() {
		return d.addItem(item, b.reserve)
	}
	ok := d.addMark(m, b.reserve)
	if d.dense != nil && hot.Load() == nil {
		hot.Store(d)
	}
	return ok
}

// keepsItems reports whether items are kept as they are, in place of their
// marks. Until the server has answered, that is done with memory to spare.
func (b *backlog) keepsItems() bool {
	d := dialect(b.dialect.Load())
	return d == ownHash || d == unknown && b.bytes.Load() < b.maxBytes/4
}

func (b *backlog) reserve(n int) bool {
	total := b.bytes.Add(int64(n))
	if total > b.maxBytes/4 {
		select {
		case b.filling <- struct{}{}:
		default:
		}
	}
	if total > b.maxBytes {
		b.bytes.Add(int64(-n))
		return false
	}
	return true
}

// seal returns everything that is to be sent, with what earlier flushes left.
func (b *backlog) seal() []*delta {
	var all []*delta
	for i := range b.shards {
		s := &b.shards[i]
		s.mu.Lock()
		for j := range s.hot {
			if s.hot[j].Load() != nil {
				s.hot[j].Store(nil)
			}
		}
		if len(s.sealed) == 0 {
			s.sealed = s.open
		} else {
			for _, d := range s.open {
				b.sealInto(s.sealed, d)
			}
		}
		s.open = nil
		for _, d := range s.sealed {
			all = append(all, d)
		}
		s.mu.Unlock()
	}
	return all
}

func (b *backlog) sealInto(sealed map[string]*delta, d *delta) {
	old := sealed[d.key]
	if old == nil {
		sealed[d.key] = d
		return
	}
	b.bytes.Add(int64(-d.size()))
	b.dropped.Add(old.merge(d, b.reserve))
}

// release forgets a sealed delta.
func (b *backlog) release(d *delta) {
	s, _ := b.locate(d.key)
	s.mu.Lock()
	if delete(s.sealed, d.key); len(s.sealed) == 0 {
		s.sealed = nil // an empty map keeps its memory
	}
	s.mu.Unlock()
	b.bytes.Add(int64(-d.size()))
}

// visit calls fn with each delta of key, under its lock.
func (b *backlog) visit(key string, fn func(d *delta, sealed bool)) {
	s, _ := b.locate(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.open[key]; d != nil {
		fn(d, false)
	}
	if d := s.sealed[key]; d != nil {
		fn(d, true)
	}
}

// takeDropped reports each dropped item once.
func (b *backlog) takeDropped() error {
	if n := b.dropped.Swap(0); n > 0 {
		return fmt.Errorf("%w: %d did not fit in MaxBytes (%d) before Redis took them", ErrDropped, n, b.maxBytes)
	}
	return nil
}
