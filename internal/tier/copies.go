package tier

import (
	"hash/maphash"
	"strings"
	"sync/atomic"

	"github.com/hotset-cache/hotset/engine"
	"github.com/hotset-cache/hotset/internal/wire"
)

// copies is the part of a Cache that notices act on. The listener's goroutines
// hold it, so it must not lead to the Cache, or to a loader that may: a Cache
// that is dropped would never be collected.
type copies[K wire.Key, V any] struct {
	values     *engine.Cache[K, *item[V]]
	absent     *engine.Cache[K, terms] // apart from values, which a flood of absent keys must not evict
	prefix     string
	seed       maphash.Seed
	keepsStale bool

	shards      [shardCount]shard[K, V]
	invalidated atomic.Uint64
}

func (c *copies[K, V]) shardOf(k K) *shard[K, V] {
	return &c.shards[maphash.Comparable(c.seed, k)%shardCount]
}

func (c *copies[K, V]) parse(key string) (k K, ok bool) {
	if rest, ours := strings.CutPrefix(key, c.prefix); ours {
		return wire.ParseKey[K](rest)
	}
	return k, false
}

func (c *copies[K, V]) noticed(keys []string) {
	for _, key := range keys {
		if k, ok := c.parse(key); ok {
			c.drop(k)
		}
	}
}

// reset frees copies that have lost their epoch, unless they may yet be served as stale.
func (c *copies[K, V]) reset() {
	c.absent.Clear()
	if !c.keepsStale {
		c.values.Clear()
	}
}
