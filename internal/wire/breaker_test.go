package wire

import (
	"io"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBreakerNeedsBothStrikesAndSilence(t *testing.T) {
	var b breaker
	require.NoError(t, b.strike(time.Hour, maxStrikes, io.EOF), "nothing was asked")
	b.asked(time.Hour)
	require.NoError(t, b.strike(time.Hour+minSilence-1, 100, io.EOF))
	b.answered()
	b.asked(2 * time.Hour)
	require.NoError(t, b.strike(3*time.Hour, maxStrikes-1, io.EOF))
	require.Error(t, b.strike(3*time.Hour, 1, io.EOF))
}

func opened(now time.Duration) *breaker {
	b := &breaker{}
	b.asked(now - minSilence)
	_ = b.strike(now, maxStrikes, io.EOF)
	return b
}

func TestProbesThatHangComeEverMoreSeldom(t *testing.T) {
	b, probes := opened(time.Hour), 0
	for now := time.Hour; now < time.Hour+5*time.Second; now += time.Millisecond {
		probe, err := b.refuse(now)
		require.Error(t, err)
		if probe {
			probes++
		}
	}
	assert.InDelta(t, 8, probes, 2, "25 if they were answered")
}

func TestBreakersThatOpenTogetherProbeApart(t *testing.T) {
	var next []time.Duration
	for range 100 {
		b := opened(time.Hour)
		_, _ = b.refuse(time.Hour)
		next = append(next, b.nextProbe)
	}
	assert.Greater(t, slices.Max(next)-slices.Min(next), probeEvery/2)
}

func TestFirstCallAfterAQuietSpellIsTried(t *testing.T) {
	b := opened(time.Hour)
	_, err := b.refuse(time.Hour + staleAfter)
	require.NoError(t, err)
	require.Error(t, b.strike(time.Hour+staleAfter, 1, io.EOF))
}
