package wire

import (
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	// A breaker opens after maxStrikes, once the server has answered nothing
	// for minSilence. Killed connections and impatient callers strike often,
	// but a healthy server keeps answering in between.
	maxStrikes = 3
	minSilence = 500 * time.Millisecond

	probeEvery = 200 * time.Millisecond // on average; jitter spreads a fleet's return
	// With no calls there are no probes, so what the breaker knows goes stale.
	staleAfter = time.Second
)

// A breaker makes calls fail fast while a server is away. Its lane's mutex guards it.
type breaker struct {
	err         error         // not nil while open
	silentSince time.Duration // when the oldest request since the last answer left, or 0
	strikes     int
	lastUsed    time.Duration
	nextProbe   time.Duration
	probes      int // in flight
}

func (b *breaker) asked(now time.Duration) {
	if b.silentSince == 0 {
		b.silentSince = now
	}
}

func (b *breaker) answered() { b.err, b.silentSince, b.strikes = nil, 0, 0 }

// strike returns the error for callers if the breaker is now open.
func (b *breaker) strike(now time.Duration, n int, cause error) error {
	if b.silentSince == 0 || b.err != nil {
		return b.err
	}
	b.strikes = min(b.strikes+n, maxStrikes)
	if b.strikes == maxStrikes && now-b.silentSince >= minSilence {
		// The cause is only quoted: one caller's deadline is not another's.
		b.err = unavailable(fmt.Errorf("failing fast until it answers again (%s)", cause.Error()))
		b.lastUsed = now
	}
	return b.err
}

func (b *breaker) open(now time.Duration) bool {
	return b.err != nil && now-b.lastUsed < staleAfter
}

// refuse returns the error for a call that arrives now, and whether to start a probe.
func (b *breaker) refuse(now time.Duration) (probe bool, err error) {
	if !b.open(now) {
		b.err = nil // the next strike opens it again
		return false, nil
	}
	b.lastUsed = now
	if now < b.nextProbe {
		return false, b.err
	}
	// Probes that hang space out the next ones, so that they cannot use up the pool.
	b.probes++
	b.nextProbe = now + time.Duration(b.probes)*Jitter(probeEvery)
	return true, b.err
}

func (b *breaker) probed(answered bool) {
	b.probes--
	if answered {
		b.answered()
	}
}

// Jitter returns a random duration between a half and one and a half of d.
func Jitter(d time.Duration) time.Duration {
	return d/2 + rand.N(d) //nolint:gosec // not a secret
}
