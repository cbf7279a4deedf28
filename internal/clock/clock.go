// Package clock compares deadlines with the present, usually without reading
// the time, which costs more than the rest of a cache hit.
//
// While comparisons are very frequent, a Clock holds a horizon one second
// ahead: a deadline beyond it cannot have passed. A timer withdraws the horizon
// within milliseconds, long before the present reaches it. A quiet Clock has no
// horizon and no timer, so it is exact, also after its process was frozen. A
// process frozen during a burst runs on the old horizon until the timer fires.
package clock

import (
	"math"
	"sync/atomic"
	"time"
)

// Never is the deadline that does not pass.
const Never = math.MaxInt64

const (
	lead       = time.Second          // how late the timer may be without harm
	hold       = 4 * time.Millisecond // how long a horizon stands
	burst      = 64                   // this many comparisons
	burstSpan  = 2 * time.Millisecond // within this time earn a horizon
	withdrawn  = Never - 1            // only Never lies beyond
	latestTime = withdrawn - 1
)

// A Clock tells the time in nanoseconds since it was made.
type Clock struct {
	horizon atomic.Int64
	start   time.Time
	source  func() time.Time // nil for the system's clock

	_          [64]byte // counting must not disturb readers of the horizon
	asked      atomic.Uint32
	burstStart atomic.Int64
}

// New returns a Clock on the system's monotonic time, or on source if that is
// not nil. A Clock with a source is always exact.
func New(source func() time.Time) *Clock {
	c := &Clock{source: source}
	c.horizon.Store(withdrawn)
	c.start = c.Time()
	return c
}

// Time returns the present as a time.Time.
func (c *Clock) Time() time.Time {
	if c.source != nil {
		return c.source()
	}
	return time.Now()
}

// Now returns the exact present.
func (c *Clock) Now() int64 {
	if c.source != nil {
		return int64(c.source().Sub(c.start))
	}
	return int64(time.Since(c.start))
}

// After returns the deadline d from now. However long d is, it is not Never.
func (c *Clock) After(d time.Duration) int64 {
	now := c.Now()
	if now > 0 && int64(d) > latestTime-now {
		return latestTime
	}
	return min(now+int64(d), latestTime)
}

// Before reports whether the present is before deadline.
func (c *Clock) Before(deadline int64) bool {
	return deadline > c.horizon.Load() || c.beforeExactly(deadline)
}

func (c *Clock) beforeExactly(deadline int64) bool {
	now := c.Now()
	if c.source == nil && deadline-now > int64(lead) && c.asked.Add(1)%burst == 0 {
		c.endBurst(now)
	}
	return now < deadline
}

func (c *Clock) endBurst(now int64) {
	frequent := now-c.burstStart.Swap(now) < int64(burstSpan)
	if frequent && c.horizon.CompareAndSwap(withdrawn, now+int64(lead)) {
		time.AfterFunc(hold, func() { c.horizon.Store(withdrawn) })
	}
}
