package tier

import (
	"sync"
	"sync/atomic"
)

const (
	// maxBacklog is how many bytes the keys that wait for one kind of work may
	// stand for: as many as L1 holds by default.
	maxBacklog = defaultMaxBytes
	// keyBytes is about what L1 spends on an entry beside its value.
	keyBytes = 256
)

// A backlog hands keys to work in batches, on a goroutine that runs only while
// there are any. When it is full it ignores keys, so the work must be optional.
type backlog[K any] struct {
	spawn func(func()) bool
	work  func(take func() []K)
	adds  atomic.Uint64 // calls of add, also those that found it full

	mu      sync.Mutex
	keys    []K
	bytes   int
	running bool
}

// add queues keys, whose work will fetch about size bytes in all.
func (b *backlog[K]) add(keys []K, size int) {
	if len(keys) == 0 {
		return
	}
	each := keyBytes + size/len(keys)
	b.adds.Add(1)
	b.mu.Lock()
	defer b.mu.Unlock()
	keys = keys[:min(len(keys), (maxBacklog-b.bytes)/each)]
	b.keys = append(b.keys, keys...)
	b.bytes += each * len(keys)
	if !b.running {
		b.running = b.spawn(b.run)
	}
}

func (b *backlog[K]) run() {
	for more := true; more; {
		b.work(b.take)
		b.mu.Lock()
		b.running = len(b.keys) > 0
		more = b.running
		b.mu.Unlock()
	}
}

func (b *backlog[K]) take() []K {
	b.mu.Lock()
	defer b.mu.Unlock()
	keys := b.keys
	b.keys, b.bytes = nil, 0
	return keys
}
