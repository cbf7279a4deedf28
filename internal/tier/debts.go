package tier

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hotset-cache/hotset/internal/wire"
)

const (
	// maxDebts is how many failed deletes are remembered.
	maxDebts = 100_000
	// replayPause is about the time between replays. It is random, so that a fleet does not return at once.
	replayPause = 200 * time.Millisecond
)

// debts are the keys whose Delete failed. Until it is replayed, this instance
// does not believe what Redis holds under them.
type debts[K comparable] struct {
	count atomic.Int64  // of keys, to spare the usual case the lock
	lost  atomic.Uint64 // deletes that did not fit
	turn  chan struct{} // held while repaying

	mu        sync.Mutex
	keys      map[K]uint64 // the serial number of the latest failure
	serial    uint64
	replaying bool
}

func (d *debts[K]) has(k K) bool {
	if d.count.Load() == 0 {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.keys[k] != 0
}

func (c *Cache[K, V]) owe(keys []K) {
	d := &c.debts
	d.mu.Lock()
	if d.keys == nil {
		d.keys = map[K]uint64{}
	}
	d.serial++
	overflowed := false
	for _, k := range keys {
		if len(d.keys) < maxDebts || d.keys[k] != 0 {
			d.keys[k] = d.serial
		} else if d.lost.Add(1)%maxDebts == 1 {
			overflowed = true
		}
	}
	d.count.Store(int64(len(d.keys)))
	d.replaying = d.replaying || c.spawn(c.replay)
	d.mu.Unlock()
	if overflowed {
		c.cfg.Logger.Error("hotset: too many failed deletes to remember; Redis keeps those values until they expire", "limit", maxDebts)
	}
}

// replay repays debts until there are none, and tries a last time on Close.
func (c *Cache[K, V]) replay() {
	d := &c.debts
	c.cfg.Logger.Warn("hotset: a delete failed; it will be replayed when Redis returns")
	for open := true; open; {
		open = c.sleep(wire.Jitter(replayPause))
		d.mu.Lock()
		keys := slices.Collect(maps.Keys(d.keys))
		d.mu.Unlock()
		for chunk := range slices.Chunk(keys, c.bulk.Burst()) {
			if c.bulk.WaitN(c.lingering, len(chunk)) != nil {
				break
			}
			// One node of a Cluster may be away while the others take their share.
			if before := d.count.Load(); c.repay(c.lingering, chunk) != nil && d.count.Load() >= before {
				break
			}
		}
		if d.cleared() {
			c.cfg.Logger.Info("hotset: failed deletes have been replayed")
			return
		}
	}
	c.cfg.Logger.Error("hotset: closed before failed deletes could be replayed", "keys", d.count.Load())
}

// cleared reports whether nothing is owed, and then ends the replay.
func (d *debts[K]) cleared() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.keys) == 0 {
		d.keys, d.replaying = nil, false
	}
	return !d.replaying
}

// repay deletes those of keys that are owed. It takes turns, so that a write
// which waits for it cannot overtake a replay that is on its way.
func (c *Cache[K, V]) repay(ctx context.Context, keys []K) error {
	d := &c.debts
	select {
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	d.mu.Lock()
	owed := slices.DeleteFunc(slices.Clone(keys), func(k K) bool { return d.keys[k] == 0 })
	serial := d.serial
	d.mu.Unlock()
	if len(owed) == 0 {
		return nil
	}
	cmds, each := c.unlinks(ctx, owed)
	err := c.master.Write(ctx, cmds...)
	if wire.Abandoned(err) {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, k := range owed {
		if cmds[i/each].Err() == nil && d.keys[k] <= serial { // a later failure is a new debt
			delete(d.keys, k)
		}
	}
	d.count.Store(int64(len(d.keys)))
	return err
}
