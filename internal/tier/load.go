package tier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hotset-cache/hotset/internal/errs"
)

// maxLoadBatch is the most keys that one call of LoadMany gets.
const maxLoadBatch = 1000

// A job is a flight that needs the origin.
type job[K comparable, V any] struct {
	*flight[K, V]
	caller context.Context //nolint:containedctx // lends its values to the load
	seen   Reply[V]        // what Redis held
	leased bool
}

// loaded is the origin's answer for one key, ready to be stored.
type loaded[V any] struct {
	item item[V]
	fill Fill
	size int // encoded bytes
	ttl  time.Duration
	err  error // errs.ErrNotFound comes with a fill too
}

// consultOrigin continues a flight that got no value from Redis, in a cache
// with a loader. It returns a job unless someone else is loading, or nobody asks.
func (c *Cache[K, V]) consultOrigin(f *flight[K, V], r *Reply[V], leaderLeft bool) (*job[K, V], bool) {
	if r.State != Failed && c.cfg.StaleIfError > 0 {
		c.values.Delete(f.key)
	}
	f.shard.mu.Lock()
	f.fetched = true
	caller := f.ctx
	if leaderLeft && f.asked {
		f.leave()
	}
	if f.callers == 0 {
		f.retire() // before the lock is released, or a caller could board and get nothing
		f.shard.mu.Unlock()
		return nil, false
	}
	f.expectWait()
	f.shard.mu.Unlock()
	if r.State == Leased {
		c.awaitLease(f, r.Seen, r.TTL)
		return nil, false
	}
	return &job[K, V]{flight: f, caller: caller, seen: *r}, true
}

func (c *Cache[K, V]) startLoads(jobs []*job[K, V]) {
	size := 1
	if c.cfg.LoadMany != nil {
		size = maxLoadBatch
	}
	for batch := range slices.Chunk(jobs, size) {
		if !c.spawn(func() { c.load(batch) }) {
			c.failJobs(errs.ErrClosed, batch)
		}
	}
}

func (c *Cache[K, V]) failJobs(err error, jobs []*job[K, V]) {
	for _, j := range jobs {
		c.fail(err, j.flight)
	}
}

// load lands jobs by one call of the loader at most.
func (c *Cache[K, V]) load(jobs []*job[K, V]) {
	ctx := context.WithoutCancel(jobs[0].caller)
	if jobs = c.screen(ctx, jobs); len(jobs) == 0 {
		return
	}
	// The slot comes before the lease, so that a queue here does not hold up other instances.
	jobs, free := c.takeSlot(ctx, jobs)
	if len(jobs) == 0 {
		return
	}
	if jobs = c.claim(jobs); len(jobs) == 0 {
		free()
		return
	}
	c.complete(ctx, jobs, free)
}

// screen lands the jobs whose keys MayExist rules out, and returns the others.
func (c *Cache[K, V]) screen(ctx context.Context, jobs []*job[K, V]) []*job[K, V] {
	if c.cfg.MayExist == nil {
		return jobs
	}
	// A guard may ask Redis, and concurrent questions share a round trip.
	const guards = 64
	groups := slices.Collect(slices.Chunk(jobs, (len(jobs)+guards-1)/guards))
	var wg sync.WaitGroup
	for i := 1; i < len(groups); i++ {
		wg.Go(func() { groups[i] = c.screenInTurn(ctx, groups[i]) })
	}
	groups[0] = c.screenInTurn(ctx, groups[0])
	wg.Wait()
	return slices.Concat(groups...)
}

func (c *Cache[K, V]) screenInTurn(ctx context.Context, jobs []*job[K, V]) []*job[K, V] {
	keys, began := keysOf(jobs), c.clock.Now()
	ruledOut := make([]bool, len(keys))
	err := c.supervise(ctx, "MayExist", nil, func(ctx context.Context) error {
		for i, k := range keys {
			may, err := c.cfg.MayExist(ctx, k)
			ruledOut[i] = !may && err == nil // a guard that cannot tell leaves it to the origin
		}
		return nil
	})
	if err != nil {
		c.failJobs(err, jobs)
		return nil
	}
	var rest []*job[K, V]
	for i, j := range jobs {
		if !ruledOut[i] {
			rest = append(rest, j)
			continue
		}
		// The copy must be timed: deleting a key that Redis lacks sends no notice.
		j.local = true
		if j.seen.State == Failed {
			j.began = began
		}
		c.notFound(j.flight, -1)
	}
	return rest
}

func keysOf[K comparable, V any](jobs []*job[K, V]) []K {
	keys := make([]K, len(jobs))
	for i, j := range jobs {
		keys[i] = j.key
	}
	return keys
}

// complete reads the origin for jobs, stores its answers and lands them. It
// calls free when the loader returns, however late, so that MaxLoads protects
// the origin even from loaders that ignore their context.
func (c *Cache[K, V]) complete(ctx context.Context, jobs []*job[K, V], free func()) {
	keys, now := keysOf(jobs), c.clock.Now()
	for _, j := range jobs {
		if j.local {
			j.began = now
		}
	}
	c.counts.loads.Add(uint64(len(keys)))
	var answers []loaded[V]
	err := c.supervise(ctx, "the loader", c.renewal(jobs), func(ctx context.Context) (err error) {
		defer free()
		answers, err = c.readOrigin(c.asLoader(ctx, keys), keys)
		return err
	})
	c.sawLoad(err)
	if err != nil {
		c.publish(jobs, slices.Repeat([]loaded[V]{{err: err}}, len(jobs)))
		return
	}
	c.publish(jobs, answers)
}

func (c *Cache[K, V]) readOrigin(ctx context.Context, keys []K) ([]loaded[V], error) {
	if c.cfg.Load != nil && len(keys) == 1 {
		v, err := c.cfg.Load(ctx, keys[0])
		if err != nil && !errors.Is(err, errs.ErrNotFound) {
			return nil, err
		}
		return []loaded[V]{c.encode(keys[0], v, err == nil)}, nil
	}
	values, err := c.cfg.LoadMany(ctx, slices.Clone(keys)) // it may sort them
	if errors.Is(err, errs.ErrNotFound) {
		// A loop that gives up at the first absent key would have all the others cached as absent.
		if len(keys) > 1 {
			return nil, fmt.Errorf("LoadMany returned %q for %d keys; it must leave absent keys out instead", err, len(keys))
		}
	} else if err != nil {
		return nil, err
	}
	answers := make([]loaded[V], len(keys))
	for i, k := range keys {
		v, found := values[k]
		answers[i] = c.encode(k, v, found)
	}
	return answers, nil
}

func (c *Cache[K, V]) encode(k K, v V, found bool) loaded[V] {
	if !found {
		return loaded[V]{err: errs.ErrNotFound, fill: c.cfg.Leaser.FillAbsent, ttl: c.jittered(c.cfg.NotFoundTTL)}
	}
	// Callers get what other instances will decode, not the loader's own value.
	r, fill, err := c.cfg.Leaser.Prepare(v)
	var it item[V]
	if err == nil {
		it, err = c.newItem(&r)
	}
	if err != nil {
		return loaded[V]{err: KeyError(c.Key(k), err)}
	}
	return loaded[V]{item: it, fill: fill, size: r.Size, ttl: c.TTLFor(k, v)}
}

// supervise runs a function of the user's on a goroutine of its own, and
// returns when it ends in any way, times out, or the cache closes. Meanwhile it
// calls renew, if that is not nil, three times a lease. After an error fn may
// still be running, so what it writes must not be read.
func (c *Cache[K, V]) supervise(ctx context.Context, what string, renew func(), fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.LoadTimeout)
	defer cancel()
	result := errs.Go(what, func() error { return fn(ctx) })
	var tick <-chan time.Time
	if renew != nil {
		ticker := time.NewTicker(c.cfg.Lease / 3)
		defer ticker.Stop()
		tick = ticker.C
	}
	for {
		select {
		case err := <-result:
			return err
		case <-tick:
			c.spawn(renew)
		case <-c.open.Done():
			return errs.ErrClosed
		case <-ctx.Done():
			return fmt.Errorf("%s took longer than LoadTimeout (%v): %w", what, c.cfg.LoadTimeout, ctx.Err())
		}
	}
}
