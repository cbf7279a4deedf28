package tier

// This file serves types whose copies answer only some questions, such as the
// top of a ranking. Their other questions go to Redis through Ask.

// Cached returns L1's own value of k, which must not be changed, if a Get would
// be answered from it. It counts nothing: CountHit or CountAsk should follow.
func (c *Cache[K, V]) Cached(k K) (v V, ok bool) {
	it, held := c.values.Get(k)
	if !held || it.remake != nil || !c.good(&it.terms) {
		return v, false
	}
	return it.value, true
}

// CountHit records a read of k that L1 answered.
func (c *Cache[K, V]) CountHit(k K) { c.count(&c.counts.l1, k) }

// CountAsk records a read of k that went past L1 and ended with err.
func (c *Cache[K, V]) CountAsk(k K, err error) {
	if err != nil {
		c.count(&c.counts.misses, k)
	} else {
		c.count(&c.counts.l2, k)
	}
}

// Epoch changes whenever the servers may have been replaced. Under SyncExpiry it never does.
func (c *Cache[K, V]) Epoch() uint32 { return c.epoch() }

// Failure returns r's share of the error that Run returned.
func Failure(r Read) error { return r.result() }
