package sketch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

// Forever is the TTL of a key that does not expire.
const Forever time.Duration = math.MaxInt64

const (
	defaultFlushInterval = time.Second
	defaultBacklogBytes  = 256 << 20 // a million keys, added faster than Redis takes them
)

// UniquesOptions configure [Uniques]. Name, Redis and TTL are required.
type UniquesOptions struct {
	// Name is the prefix in Redis, where a key is Name + ":" + key.
	Name  string
	Redis redis.UniversalClient
	// TTL is how long Redis keeps a key after its last flush, or Forever.
	TTL time.Duration

	// FlushInterval is the time between background flushes. The default is a second.
	FlushInterval time.Duration
	// MaxBytes bounds the memory of items that Redis does not have yet. The
	// default is 256 MiB. A key takes about 200 bytes and 4 to 9 for each item,
	// and never more than about 16 KB.
	MaxBytes int64
	// MaxElements and MaxCommands bound a command and a pipeline. The defaults
	// are 200 and 100.
	MaxElements, MaxCommands int
	// Logger hears when background flushes begin and cease to fail, and when items
	// are dropped. The default is slog.Default().
	Logger *slog.Logger
}

func (o *UniquesOptions) validate() error {
	switch {
	case o.TTL <= 0:
		return fmt.Errorf("TTL is %v, want a positive duration or Forever", o.TTL)
	case o.FlushInterval < 0:
		return fmt.Errorf("FlushInterval is %v, want 0 or more", o.FlushInterval)
	case o.MaxBytes < 0:
		return fmt.Errorf("MaxBytes is %d, want 0 or more", o.MaxBytes)
	}
	return wire.CheckName(o.Name)
}

// Uniques counts distinct items per key across instances, such as the visitors
// of each day. Items gather in process and are merged in the background into
// real Redis HyperLogLogs, so a count is what PFADD and PFCOUNT would give.
//
// Close it, or the last items are lost.
type Uniques struct {
	prefix string
	ttl    int64 // as millis returns it
	redis  *wire.Client

	backlog  *backlog
	flushing turn
	closed   atomic.Bool
	stop     context.CancelFunc
	stopped  chan struct{}
}

// NewUniques returns Uniques, which must be closed. It does not contact Redis.
func NewUniques(o UniquesOptions) (*Uniques, error) {
	if err := o.validate(); err != nil {
		return nil, fmt.Errorf("sketch: %w", err)
	}
	client, err := wire.New(o.Redis, wire.Options{MaxElements: o.MaxElements, MaxCommands: o.MaxCommands})
	if err != nil {
		return nil, fmt.Errorf("sketch: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	u := &Uniques{
		prefix:   o.Name + ":",
		ttl:      millis(o.TTL),
		redis:    client,
		backlog:  newBacklog(cmp.Or(o.MaxBytes, defaultBacklogBytes)),
		flushing: newTurn(),
		stop:     stop,
		stopped:  make(chan struct{}),
	}
	go u.run(ctx, cmp.Or(o.FlushInterval, defaultFlushInterval), cmp.Or(o.Logger, slog.Default()).With("name", o.Name))
	return u, nil
}

// Add counts item under key. It never waits on the network. After Close it does
// nothing.
func (u *Uniques) Add(key, item string) {
	if !u.closed.Load() {
		u.backlog.add(key, item)
	}
}

// Flush returns once Redis has every item added before the call. What fails to
// arrive is kept for the next flush.
//
// If MaxBytes forced items out, the next Flush, Count or Close does its work and
// returns [ErrDropped].
func (u *Uniques) Flush(ctx context.Context) error {
	if u.closed.Load() {
		return ErrClosed
	}
	return errors.Join(u.flush(ctx), u.backlog.takeDropped())
}

// Count returns the number of distinct items in the union of keys, with a
// standard error of 0.81%. It covers all that any instance has flushed and all
// that this one has added. Beside [ErrDropped] it returns the count of the rest.
func (u *Uniques) Count(ctx context.Context, keys ...string) (uint64, error) {
	if u.closed.Load() {
		return 0, ErrClosed
	}
	n, err := u.count(ctx, keys)
	return n, errors.Join(err, u.backlog.takeDropped())
}

// Close flushes and stops. After an error other than [ErrDropped], the items that
// Redis lacks are still held, and another Close tries again. The Redis client
// stays open.
func (u *Uniques) Close() error {
	u.closed.Store(true)
	u.stop()
	<-u.stopped
	return errors.Join(u.flush(context.Background()), u.backlog.takeDropped())
}

func (u *Uniques) run(ctx context.Context, interval time.Duration, log *slog.Logger) {
	defer close(u.stopped)
	// Adding is faster once the dialect is known. A flush asks again if this fails.
	_ = u.learnDialect(ctx)
	tick := time.NewTicker(interval)
	defer tick.Stop()
	// After a failure, a filling backlog waits this long: it must neither spin
	// nor sit out a long interval.
	const retryAfter = 250 * time.Millisecond
	var retry <-chan time.Time
	for filling, failing, dropping := u.backlog.filling, false, false; ; {
		select {
		case <-ctx.Done():
			return
		case <-retry:
			filling = u.backlog.filling
			continue
		case <-tick.C:
		case <-filling:
		}
		err := u.flush(ctx)
		switch {
		case ctx.Err() != nil:
		case err != nil && !failing:
			log.Warn("hotset: unique counts are not reaching Redis, and are kept", "error", err)
		case err == nil && failing:
			log.Info("hotset: unique counts reach Redis again")
		}
		// A service that only adds would otherwise learn of it at Close.
		dropped := u.backlog.dropped.Load() > 0
		if dropped && !dropping {
			log.Warn("hotset: unique counts have dropped items, for which MaxBytes left no room")
		}
		dropping = dropped
		if failing = err != nil; failing {
			filling, retry = nil, time.After(retryAfter)
		}
	}
}
