package unittest

import (
	"maps"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hotset-cache/hotset/engine"
)

func TestExpiryInABubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tokens, err := engine.New(engine.Options[string, int]{TTL: time.Hour})
		require.NoError(t, err)
		defer tokens.Close()
		require.NoError(t, tokens.Set("ada", 1))

		time.Sleep(time.Hour) // returns at once
		_, ok := tokens.Get("ada")
		require.False(t, ok)
	})
}

func TestExpiryOnYourOwnClock(t *testing.T) {
	var seconds atomic.Int64 // the cache reads the clock from several goroutines
	tokens, err := engine.New(engine.Options[string, int]{
		TTL: time.Hour,
		Now: func() time.Time { return time.Unix(seconds.Load(), 0) },
	})
	require.NoError(t, err)
	defer tokens.Close()
	require.NoError(t, tokens.Set("ada", 1))

	seconds.Add(3599)
	left, _ := tokens.TTL("ada")
	require.Equal(t, time.Second, left)
}

func TestEvictionRepeats(t *testing.T) {
	survivors := func() map[int]int {
		c, err := engine.New(engine.Options[int, int]{
			MaxEntries: 100,
			Seed:       1,
			Now:        func() time.Time { return time.Unix(0, 0) },
		})
		require.NoError(t, err)
		defer c.Close()
		for key := range 1000 {
			require.NoError(t, c.Set(key, key))
		}
		return maps.Collect(c.All())
	}
	require.Equal(t, survivors(), survivors())
}
